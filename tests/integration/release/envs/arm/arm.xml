<mujoco>
  <compiler angle="radian"/>
  <option integrator="implicitfast" timestep="0.002"/>
  <default>
    <joint armature="0.05"/>
    <geom type="capsule" size="0.02" contype="0"/>
    <position kp="400" kv="25"/>
  </default>
  <worldbody>
    <geom name="table" type="plane" size="1 1 1" contype="1" conaffinity="0"/>
    <body pos="0 0 0.1">
      <joint name="waist" axis="0 0 1" range="-2 2"/><geom fromto="0 0 0 0 0 0.3"/>
      <body pos="0 0 0.3">
        <joint name="shoulder" axis="0 1 0"/><geom fromto="0 0 0 0.3 0 0"/>
        <body pos="0.3 0 0">
          <joint name="elbow" axis="0 1 0"/><geom fromto="0 0 0 0.15 0 0"/>
          <body pos="0.15 0 0">
            <joint name="roll" axis="1 0 0"/><geom fromto="0 0 0 0.1 0 0"/>
            <body pos="0.1 0 0">
              <joint name="pitch" axis="0 1 0"/><geom fromto="0 0 0 0.05 0 0"/>
              <body name="hand" pos="0.05 0 0">
                <joint name="turn" axis="1 0 0"/><geom fromto="0 0 0 0.03 0 0"/>
                <camera name="wrist" pos="0 0 0.05" xyaxes="0 -1 0 0 0 1"/>
                <site name="tool" pos="0.06 0 0.01" quat="0.8 0 0.6 0"/>
                <site name="grasp" pos="0.0684 0 -0.0188" quat="0.8 0 0.6 0"/>
                <body pos="0.07 0 0">
                  <joint name="jaw" type="slide" axis="0 1 0"/><geom name="jaw" type="sphere"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position joint="waist"/><position joint="shoulder"/><position joint="elbow"/>
    <position joint="roll"/><position joint="pitch"/><position joint="turn"/>
    <position joint="jaw" kp="300" kv="10"/>
  </actuator>
</mujoco>
