<mujoco>
  <default><geom size="0.03" contype="0" conaffinity="0"/></default>
  <worldbody>
    <body name="cart">
      <joint name="x" type="slide" axis="1 0 0"/><joint name="y" type="slide" axis="0 1 0"/>
      <joint name="yaw" axis="0 0 1"/><geom size="0.1"/>
      <body pos="0.1 0 0.5">
        <joint name="column" type="slide" axis="0 0 1"/><geom/>
        <body>
          <joint name="shoulder" axis="0 0 1"/><geom pos="0.15 0 0"/>
          <body name="hand" pos="0.3 0 0"><joint name="elbow" axis="0 1 0"/><geom pos="0.1 0 0"/></body>
        </body>
      </body>
    </body>
  </worldbody>
</mujoco>
