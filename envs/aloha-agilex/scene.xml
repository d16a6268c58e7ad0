<!--
  The two front arms of AgileX's Cobot Magic as RoboTwin places them, in simple shapes. Joint
  frames and masses are the robot's published ones; the two mounts really are not symmetric.
  Only fingers and table can collide, and only with objects that are added: RoboTwin varies the
  table's height, so ours must not stop an arm.
-->
<mujoco model="aloha-agilex">
  <compiler angle="radian" eulerseq="XYZ"/>

  <default>
    <joint range="-10 10"/>
    <geom type="capsule" contype="0" conaffinity="0" density="0"/>
    <default class="shell"><geom rgba="0.88 0.89 0.9 1"/></default>
    <default class="dark"><geom rgba="0.15 0.16 0.18 1"/></default>
    <default class="motor"><geom type="cylinder" size="0.03" rgba="0.15 0.16 0.18 1"/></default>
    <default class="trim"><geom type="cylinder" size="0.017" rgba="0.85 0.33 0.1 1"/></default>
    <default class="wood"><geom type="box" rgba="0.74 0.62 0.47 1"/></default>
    <default class="finger">
      <joint type="slide" range="0 0.04765"/>
      <geom type="box" size="0.03 0.005 0.009" contype="1" rgba="0.3 0.31 0.34 1"/>
    </default>
  </default>

  <asset>
    <texture type="skybox" builtin="gradient" rgb1="0.9 0.9 0.9" rgb2="0.6 0.62 0.66" width="32" height="192"/>
  </asset>

  <worldbody>
    <light directional="true" dir="-0.2 -0.35 -1" diffuse="0.5 0.5 0.5"/>
    <geom name="floor" type="plane" size="0 0 1" rgba="0.62 0.63 0.65 1"/>
    <camera name="head_camera" pos="-0.032 -0.45 1.35" xyaxes="1 0 0 0 0.8 0.6" fovy="37"/>

    <body name="table">
      <geom name="table" class="wood" size="0.6 0.35 0.025" pos="0 0 0.715" contype="1"/>
      <geom class="wood" size="0.025 0.025 0.345" pos="-0.55 -0.3 0.345"/>
      <geom class="wood" size="0.025 0.025 0.345" pos="-0.55 0.3 0.345"/>
      <geom class="wood" size="0.025 0.025 0.345" pos="0.55 -0.3 0.345"/>
      <geom class="wood" size="0.025 0.025 0.345" pos="0.55 0.3 0.345"/>
    </body>

    <body name="platform" pos="0 -0.65 0" euler="0 0 1.5707963267949">
      <geom class="dark" type="box" size="0.3 0.27 0.08" pos="-0.02 0 0.1"/>
      <geom class="shell" type="box" size="0.2 0.24 0.28" pos="0 0 0.46"/>
      <geom class="shell" type="box" size="0.26 0.37 0.018" pos="0.03 0 0.759"/>
      <geom class="dark" size="0.012" fromto="0.05 0.032 0.777 0.05 0.032 1.37"/>
      <geom class="dark" size="0.008" fromto="0.05 0.032 1.37 0.185 0.032 1.37"/>
      <geom class="dark" type="box" size="0.012 0.045 0.012" pos="0.191 0.032 1.362" euler="0 0.9273 0"/>
      <body name="left_base" pos="0.2305 0.297 0.782" euler="0 0 0.02">
        <geom class="dark" type="cylinder" size="0.042 0.004"/>
        <geom class="motor" fromto="0 0 0 0 0 0.058"/>
        <body name="left_shoulder" pos="0 0 0.058">
          <joint name="left_joint1" axis="0 0 1"/>
          <inertial mass="0.0216" pos="0.0063 -0.0248 0.0152" diaginertia="1.2e-5 1e-5 1.1e-5"/>
          <geom class="shell" type="cylinder" size="0.031 0.004" pos="0 0 0.004"/>
          <geom class="shell" type="box" size="0.026 0.003 0.028" pos="0.013 -0.041 0.028"/>
          <body name="left_upper_arm" pos="0.025013 0.00060169 0.042">
            <joint name="left_joint2" axis="0 1 0"/>
            <inertial mass="0.317" pos="-0.0752 0 0" diaginertia="1.5e-4 6.5e-4 6.1e-4"/>
            <geom class="motor" fromto="0 -0.035 0 0 0.035 0"/>
            <geom class="trim" fromto="0 -0.037 0 0 0.037 0"/>
            <geom class="shell" size="0.019" fromto="-0.02 0 0 -0.244 0.004 0"/>
            <geom class="motor" fromto="-0.264 -0.03 0 -0.264 0.039 0"/>
            <body name="left_forearm" pos="-0.26396 0.0044548 0" euler="-3.1416 0 -0.015928">
              <joint name="left_joint3" axis="0 1 0"/>
              <inertial mass="0.4752" pos="0.0959 0 -0.0389" diaginertia="2.5e-4 8.5e-4 7.3e-4"/>
              <geom class="trim" fromto="0 -0.04 0 0 0.04 0"/>
              <geom class="shell" size="0.021" fromto="0.008 0 -0.015 0.05 0 -0.06"/>
              <geom class="shell" size="0.019" fromto="0.05 0 -0.06 0.226 0 -0.06"/>
              <geom class="motor" size="0.028" fromto="0.246 -0.026 -0.06 0.246 0.026 -0.06"/>
              <body name="left_wrist_pitch" pos="0.246 -0.00025 -0.06">
                <joint name="left_joint4" axis="0 1 0"/>
                <inertial mass="0.1381" pos="0.0591 0.0028 -0.0552" diaginertia="5.7e-5 5.6e-5 6.4e-5"/>
                <geom class="trim" fromto="0 -0.031 0 0 0.031 0"/>
                <geom class="shell" size="0.013" fromto="0.01 0 -0.015 0.05 0 -0.062"/>
                <geom class="motor" size="0.028" fromto="0.06775 0.0015 -0.085 0.06775 0.0015 -0.04"/>
                <body name="left_wrist_yaw" pos="0.06775 0.0015 -0.0855" euler="0 0 -0.015928">
                  <joint name="left_joint5" axis="0 0 1"/>
                  <inertial mass="0.1267" pos="0.0087 0 0.0818" diaginertia="5.3e-5 4.1e-5 4.5e-5"/>
                  <geom class="shell" type="cylinder" size="0.02" fromto="0 0 0.04 0 0 0.065"/>
                  <geom class="motor" size="0.028" fromto="-0.022 0 0.0855 0.03 0 0.0855"/>
                  <body name="left_hand" pos="0.03095 0 0.0855" euler="-3.1416 0 0">
                    <joint name="left_joint6" axis="1 0 0"/>
                    <!-- With its camera. -->
                    <inertial mass="0.2429" pos="0.0514 0.0131 0.0289" diaginertia="1.4e-3 1.3e-3 1.2e-3"/>
                    <geom class="shell" type="cylinder" size="0.027" fromto="0.002 0 0 0.06 0 0"/>
                    <geom class="dark" type="box" size="0.008 0.08 0.016" pos="0.068 0 0"/>
                    <geom class="dark" size="0.006" fromto="0.035 0 0.02 0.052 0 0.066"/>
                    <geom class="dark" type="box" size="0.011 0.045 0.012" pos="0.058 0 0.07" euler="0 0.4 0"/>
                    <camera name="left_camera" pos="0.07 0.032 0.065" fovy="37" xyaxes="0 -1 0 0.38941834 0 0.92106099"/>
                    <body name="left_finger1" pos="0.08457 0.024493 -0.00010349">
                      <joint name="left_finger1" class="finger" axis="0 1 0"/>
                      <inertial mass="0.0265" pos="0.0063 -0.0071 -0.0029" diaginertia="9e-6 1.5e-5 1.1e-5"/>
                      <geom class="dark" type="box" size="0.012 0.012 0.02" pos="0.003 -0.012 0"/>
                      <geom class="finger" pos="0.041 -0.0195 0"/>
                    </body>
                    <body name="left_finger2" pos="0.08457 -0.024496 -0.00010354">
                      <joint name="left_finger2" class="finger" axis="0 -1 0"/>
                      <inertial mass="0.0265" pos="0.0063 0.0071 0.0015" diaginertia="9e-6 1.5e-5 1.1e-5"/>
                      <geom class="dark" type="box" size="0.012 0.012 0.02" pos="0.003 0.012 0"/>
                      <geom class="finger" pos="0.041 0.0195 0"/>
                    </body>
                  </body>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
      <body name="right_base" pos="0.2315 -0.3063 0.781" euler="0 0 0.01">
        <geom class="dark" type="cylinder" size="0.042 0.004"/>
        <geom class="motor" fromto="0 0 0 0 0 0.058"/>
        <body name="right_shoulder" pos="0 0 0.058">
          <joint name="right_joint1" axis="0 0 1"/>
          <inertial mass="0.0216" pos="0.0063 -0.0248 0.0152" diaginertia="1.2e-5 1e-5 1.1e-5"/>
          <geom class="shell" type="cylinder" size="0.031 0.004" pos="0 0 0.004"/>
          <geom class="shell" type="box" size="0.026 0.003 0.028" pos="0.013 -0.041 0.028"/>
          <body name="right_upper_arm" pos="0.025013 0.00060169 0.042">
            <joint name="right_joint2" axis="0 1 0"/>
            <inertial mass="0.317" pos="-0.0752 0 0" diaginertia="1.5e-4 6.5e-4 6.1e-4"/>
            <geom class="motor" fromto="0 -0.035 0 0 0.035 0"/>
            <geom class="trim" fromto="0 -0.037 0 0 0.037 0"/>
            <geom class="shell" size="0.019" fromto="-0.02 0 0 -0.244 0.004 0"/>
            <geom class="motor" fromto="-0.264 -0.03 0 -0.264 0.039 0"/>
            <body name="right_forearm" pos="-0.26396 0.0044548 0" euler="-3.1416 0 -0.015928">
              <joint name="right_joint3" axis="0 1 0"/>
              <inertial mass="0.4752" pos="0.0959 0 -0.0389" diaginertia="2.5e-4 8.5e-4 7.3e-4"/>
              <geom class="trim" fromto="0 -0.04 0 0 0.04 0"/>
              <geom class="shell" size="0.021" fromto="0.008 0 -0.015 0.05 0 -0.06"/>
              <geom class="shell" size="0.019" fromto="0.05 0 -0.06 0.226 0 -0.06"/>
              <geom class="motor" size="0.028" fromto="0.246 -0.026 -0.06 0.246 0.026 -0.06"/>
              <body name="right_wrist_pitch" pos="0.246 -0.00025 -0.06">
                <joint name="right_joint4" axis="0 1 0"/>
                <inertial mass="0.1381" pos="0.0591 0.0028 -0.0552" diaginertia="5.7e-5 5.6e-5 6.4e-5"/>
                <geom class="trim" fromto="0 -0.031 0 0 0.031 0"/>
                <geom class="shell" size="0.013" fromto="0.01 0 -0.015 0.05 0 -0.062"/>
                <geom class="motor" size="0.028" fromto="0.06775 0.0015 -0.085 0.06775 0.0015 -0.04"/>
                <body name="right_wrist_yaw" pos="0.06775 0.0015 -0.0855" euler="0 0 -0.015928">
                  <joint name="right_joint5" axis="0 0 1"/>
                  <inertial mass="0.1267" pos="0.0087 0 0.0818" diaginertia="5.3e-5 4.1e-5 4.5e-5"/>
                  <geom class="shell" type="cylinder" size="0.02" fromto="0 0 0.04 0 0 0.065"/>
                  <geom class="motor" size="0.028" fromto="-0.022 0 0.0855 0.03 0 0.0855"/>
                  <body name="right_hand" pos="0.03095 0 0.0855" euler="-3.1416 0 0">
                    <joint name="right_joint6" axis="1 0 0"/>
                    <!-- With its camera. -->
                    <inertial mass="0.2429" pos="0.0514 0.0131 0.0289" diaginertia="1.4e-3 1.3e-3 1.2e-3"/>
                    <geom class="shell" type="cylinder" size="0.027" fromto="0.002 0 0 0.06 0 0"/>
                    <geom class="dark" type="box" size="0.008 0.08 0.016" pos="0.068 0 0"/>
                    <geom class="dark" size="0.006" fromto="0.035 0 0.02 0.052 0 0.066"/>
                    <geom class="dark" type="box" size="0.011 0.045 0.012" pos="0.058 0 0.07" euler="0 0.4 0"/>
                    <camera name="right_camera" pos="0.07 0.032 0.065" fovy="37" xyaxes="0 -1 0 0.38941834 0 0.92106099"/>
                    <body name="right_finger1" pos="0.08457 0.024493 -0.00010349">
                      <joint name="right_finger1" class="finger" axis="0 1 0"/>
                      <inertial mass="0.0265" pos="0.0063 -0.0071 -0.0029" diaginertia="9e-6 1.5e-5 1.1e-5"/>
                      <geom class="dark" type="box" size="0.012 0.012 0.02" pos="0.003 -0.012 0"/>
                      <geom class="finger" pos="0.041 -0.0195 0"/>
                    </body>
                    <body name="right_finger2" pos="0.08457 -0.024496 -0.00010354">
                      <joint name="right_finger2" class="finger" axis="0 -1 0"/>
                      <inertial mass="0.0265" pos="0.0063 0.0071 0.0015" diaginertia="9e-6 1.5e-5 1.1e-5"/>
                      <geom class="dark" type="box" size="0.012 0.012 0.02" pos="0.003 0.012 0"/>
                      <geom class="finger" pos="0.041 0.0195 0"/>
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
</mujoco>
