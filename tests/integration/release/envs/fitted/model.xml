<mujoco model="fitted">
  <compiler angle="radian" />
  <worldbody>
    <body name="arm_joint1" pos="-3.020385893e-17 2.070281345e-16 0.4">
      <inertial pos="0 0 0" mass="1" diaginertia=".01 .01 .01" />
      <joint axis="-1.357069057e-16 -1.990595402e-16 1" ref="0.1384548974" name="arm_joint1" />
      <body name="arm_joint2" pos="8.246240365e-17 -8.733221469e-17 0">
        <inertial pos="0 0 0" mass="1" diaginertia=".01 .01 .01" />
        <joint axis="-0.1380129634 0.9904304226 -2.922846757e-17" ref="-0.6875034398" name="arm_joint2" />
        <body name="arm_joint3" pos="0.2296311241 0.03199828195 0.1903829215">
          <inertial pos="0 0 0" mass="1" diaginertia=".01 .01 .01" />
          <joint axis="-0.1380129634 0.9904304226 -1.463439639e-16" ref="0.9266892745" name="arm_joint3" />
          <body name="arm_joint4" pos="0.1202792549 0.01676048718 -0.02961396475">
            <inertial pos="0 0 0" mass="1" diaginertia=".01 .01 .01" />
            <joint axis="0.9622340393 0.1340838974 -0.236911718" ref="0.4599446794" name="arm_joint4" />
            <body name="arm_joint5" pos="0.1202792549 0.01676048718 -0.02961396475">
              <inertial pos="0 0 0" mass="1" diaginertia=".01 .01 .01" />
              <joint axis="-0.01951186737 0.9020160777 0.4312612696" ref="0.3038062461" name="arm_joint5" />
              <body name="arm_joint6" pos="0.04603174979 0.01378860799 -0.02675728501">
                <inertial pos="0 0 0" mass="1" diaginertia=".01 .01 .01" />
                <joint axis="0.8369409053 0.2507019635 -0.486496091" ref="0.3174013745" name="arm_joint6" />
                <body pos="0.05128889842 0.007634498564 -0.0208845237" quat="0.5418329762 0.2669187483 0.7616126622 0.2347712941" name="arm_tool">
                  <geom type="capsule" size=".006" fromto="0 0 0 0.07 0 0" rgba="0.85 0.15 0.15 1" contype="0" conaffinity="0" />
                  <geom type="capsule" size=".006" fromto="0 0 0 0 0.07 0" rgba="0.15 0.85 0.15 1" contype="0" conaffinity="0" />
                  <geom type="capsule" size=".006" fromto="0 0 0 0 0 0.07" rgba="0.15 0.15 0.85 1" contype="0" conaffinity="0" />
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
</mujoco>
