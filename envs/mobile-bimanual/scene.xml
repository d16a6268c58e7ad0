<!--
  Two 7-joint arms on a lift on a planar base. It is no maker's robot: it has the parts that the
  80-wide layout describes. Only fingers and floor can collide, and only with objects that are added.
-->
<mujoco model="mobile-bimanual">
  <compiler angle="radian"/>
  <option integrator="implicitfast"/>

  <default>
    <joint range="-2.9 2.9" armature="0.1"/>
    <geom type="capsule" contype="0" conaffinity="0" rgba="0.88 0.89 0.9 1"/>
    <default class="wrist"><joint armature="0.02"/></default>
    <default class="dark"><geom type="box" rgba="0.15 0.16 0.18 1"/></default>
    <default class="motor"><geom type="cylinder" size="0.042" rgba="0.15 0.16 0.18 1"/></default>
    <default class="trim"><geom type="cylinder" size="0.02" rgba="0.85 0.33 0.1 1"/></default>
    <default class="finger">
      <joint type="slide" range="-0.002 0.042"/>
      <geom type="box" size="0.035 0.005 0.01" contype="1" rgba="0.3 0.31 0.34 1"/>
    </default>
  </default>

  <asset>
    <texture type="skybox" builtin="gradient" rgb1="0.9 0.9 0.9" rgb2="0.6 0.62 0.66" width="32" height="192"/>
    <texture name="tiles" type="2d" builtin="checker" rgb1="0.62 0.63 0.65" rgb2="0.52 0.53 0.56" width="64" height="64"/>
    <material name="tiles" texture="tiles" texrepeat="2 2" texuniform="true"/>
  </asset>

  <worldbody>
    <light directional="true" dir="-0.35 0.2 -1" diffuse="0.5 0.5 0.5"/>
    <geom name="floor" type="plane" size="0 0 1" contype="1" material="tiles" rgba="1 1 1 1"/>

    <body name="base">
      <joint name="base_x" type="slide" axis="1 0 0" limited="false"/>
      <joint name="base_y" type="slide" axis="0 1 0" limited="false"/>
      <joint name="base_turn" axis="0 0 1" limited="false"/>
      <geom type="box" size="0.27 0.21 0.07" pos="0 0 0.12"/>
      <geom class="dark" size="0.02 0.19 0.03" pos="0.27 0 0.1"/>
      <geom class="dark" size="0.04 0.07 0.62" pos="-0.06 0 0.8"/>
      <geom class="motor" size="0.075" fromto="0.17 0.21 0.075 0.17 0.26 0.075"/>
      <geom class="motor" size="0.075" fromto="0.17 -0.21 0.075 0.17 -0.26 0.075"/>
      <geom class="motor" size="0.075" fromto="-0.17 0.21 0.075 -0.17 0.26 0.075"/>
      <geom class="motor" size="0.075" fromto="-0.17 -0.21 0.075 -0.17 -0.26 0.075"/>
      <body name="lift" pos="0 0 0.8">
        <joint name="lift" type="slide" axis="0 0 1" range="-0.01 0.51"/>
        <geom type="box" size="0.09 0.12 0.09" pos="0.08 0 -0.02" density="500"/>
        <geom class="dark" size="0.015 0.015 0.07" pos="0.09 0 0.13"/>
        <geom class="dark" size="0.03 0.07 0.028" pos="0.1 0 0.22" euler="0 0.6 0"/>
        <camera name="primary" pos="0.135 0 0.2" fovy="80" xyaxes="0 -1 0 0.64 0 0.77"/>
        <body name="left_shoulder" pos="0.12 0.16 0">
          <joint name="left_joint1" axis="0 1 0" range="-3 1.5"/>
          <geom class="motor" fromto="0 -0.05 0 0 0.03 0"/>
          <body name="left_shoulder_roll" pos="0 0.06 0">
            <joint name="left_joint2" axis="1 0 0" range="-1.8 1.8"/>
            <geom class="motor" fromto="-0.04 0 0 0.04 0 0"/>
            <body name="left_upper_arm" pos="0 0 -0.06">
              <joint name="left_joint3" axis="0 0 1"/>
              <geom size="0.032" fromto="0 0 0 0 0 -0.19"/>
              <body name="left_elbow" pos="0 0 -0.22">
                <joint name="left_joint4" axis="0 1 0" range="-2.5 0.1"/>
                <geom class="motor" size="0.037" fromto="0 -0.038 0 0 0.038 0"/>
                <geom class="trim" fromto="0 -0.041 0 0 0.041 0"/>
                <body name="left_forearm" pos="0 0 -0.05">
                  <joint name="left_joint5" class="wrist" axis="0 0 1"/>
                  <geom size="0.027" fromto="0 0 0 0 0 -0.17"/>
                  <body name="left_wrist" pos="0 0 -0.2">
                    <joint name="left_joint6" class="wrist" axis="0 1 0" range="-1.7 1.7"/>
                    <geom class="motor" size="0.029" fromto="0 -0.03 0 0 0.03 0"/>
                    <body name="left_hand" pos="0 0 -0.04" euler="0 1.5707963267949 0">
                      <joint name="left_joint7" class="wrist" axis="1 0 0"/>
                      <geom type="cylinder" size="0.026" fromto="-0.012 0 0 0.03 0 0"/>
                      <geom class="dark" size="0.012 0.052 0.018" pos="0.04 0 0"/>
                      <geom class="dark" size="0.012 0.02 0.022" pos="0.015 0 0.042"/>
                      <camera name="wrist_left" pos="0.03 0 0.06" fovy="75" xyaxes="0 -1 0 0.4 0 0.9"/>
                      <body name="left_finger1" pos="0.085 0.005 0">
                        <joint name="left_finger1" class="finger" axis="0 1 0"/>
                        <geom class="finger"/>
                      </body>
                      <body name="left_finger2" pos="0.085 -0.005 0">
                        <joint name="left_finger2" class="finger" axis="0 -1 0"/>
                        <geom class="finger"/>
                      </body>
                    </body>
                  </body>
                </body>
              </body>
            </body>
          </body>
        </body>
        <body name="right_shoulder" pos="0.12 -0.16 0">
          <joint name="right_joint1" axis="0 1 0" range="-3 1.5"/>
          <geom class="motor" fromto="0 0.05 0 0 -0.03 0"/>
          <body name="right_shoulder_roll" pos="0 -0.06 0">
            <joint name="right_joint2" axis="1 0 0" range="-1.8 1.8"/>
            <geom class="motor" fromto="-0.04 0 0 0.04 0 0"/>
            <body name="right_upper_arm" pos="0 0 -0.06">
              <joint name="right_joint3" axis="0 0 1"/>
              <geom size="0.032" fromto="0 0 0 0 0 -0.19"/>
              <body name="right_elbow" pos="0 0 -0.22">
                <joint name="right_joint4" axis="0 1 0" range="-2.5 0.1"/>
                <geom class="motor" size="0.037" fromto="0 -0.038 0 0 0.038 0"/>
                <geom class="trim" fromto="0 -0.041 0 0 0.041 0"/>
                <body name="right_forearm" pos="0 0 -0.05">
                  <joint name="right_joint5" class="wrist" axis="0 0 1"/>
                  <geom size="0.027" fromto="0 0 0 0 0 -0.17"/>
                  <body name="right_wrist" pos="0 0 -0.2">
                    <joint name="right_joint6" class="wrist" axis="0 1 0" range="-1.7 1.7"/>
                    <geom class="motor" size="0.029" fromto="0 -0.03 0 0 0.03 0"/>
                    <body name="right_hand" pos="0 0 -0.04" euler="0 1.5707963267949 0">
                      <joint name="right_joint7" class="wrist" axis="1 0 0"/>
                      <geom type="cylinder" size="0.026" fromto="-0.012 0 0 0.03 0 0"/>
                      <geom class="dark" size="0.012 0.052 0.018" pos="0.04 0 0"/>
                      <geom class="dark" size="0.012 0.02 0.022" pos="0.015 0 0.042"/>
                      <camera name="wrist_right" pos="0.03 0 0.06" fovy="75" xyaxes="0 -1 0 0.4 0 0.9"/>
                      <body name="right_finger1" pos="0.085 0.005 0">
                        <joint name="right_finger1" class="finger" axis="0 1 0"/>
                        <geom class="finger"/>
                      </body>
                      <body name="right_finger2" pos="0.085 -0.005 0">
                        <joint name="right_finger2" class="finger" axis="0 -1 0"/>
                        <geom class="finger"/>
                      </body>
                    </body>
                  </body>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <position joint="lift" kp="20000" kv="1600"/>
    <position joint="left_joint1" kp="600" kv="40"/>
    <position joint="left_joint2" kp="600" kv="40"/>
    <position joint="left_joint3" kp="600" kv="40"/>
    <position joint="left_joint4" kp="600" kv="40"/>
    <position joint="left_joint5" kp="100" kv="6"/>
    <position joint="left_joint6" kp="100" kv="6"/>
    <position joint="left_joint7" kp="100" kv="6"/>
    <position joint="left_finger1" kp="400" kv="30"/>
    <position joint="left_finger2" kp="400" kv="30"/>
    <position joint="right_joint1" kp="600" kv="40"/>
    <position joint="right_joint2" kp="600" kv="40"/>
    <position joint="right_joint3" kp="600" kv="40"/>
    <position joint="right_joint4" kp="600" kv="40"/>
    <position joint="right_joint5" kp="100" kv="6"/>
    <position joint="right_joint6" kp="100" kv="6"/>
    <position joint="right_joint7" kp="100" kv="6"/>
    <position joint="right_finger1" kp="400" kv="30"/>
    <position joint="right_finger2" kp="400" kv="30"/>
  </actuator>
</mujoco>
