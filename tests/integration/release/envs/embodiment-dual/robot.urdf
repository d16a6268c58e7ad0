<robot name="two-arms">
  <link name="foot"/>
  <link name="left_upper"/><link name="left_hand"/><link name="left_finger"/><link name="left_camera"/>
  <joint name="left_waist" type="continuous">
    <parent link="foot"/><child link="left_upper"/><origin xyz="0 0.3 1.1"/><axis xyz="0 0 1"/>
  </joint>
  <joint name="left_elbow" type="continuous">
    <parent link="left_upper"/><child link="left_hand"/><origin xyz="0.3 0 0"/><axis xyz="0 1 0"/>
  </joint>
  <joint name="left_finger" type="prismatic">
    <parent link="left_hand"/><child link="left_finger"/><axis xyz="0 1 0"/>
    <limit lower="-0.1" upper="0.1"/>
  </joint>
  <joint name="left_lens" type="fixed"><parent link="left_hand"/><child link="left_camera"/></joint>
  <link name="right_upper"/><link name="right_hand"/><link name="right_finger"/><link name="right_camera"/>
  <joint name="right_waist" type="continuous">
    <parent link="foot"/><child link="right_upper"/><origin xyz="0 -0.3 1.1"/><axis xyz="0 0 1"/>
  </joint>
  <joint name="right_elbow" type="continuous">
    <parent link="right_upper"/><child link="right_hand"/><origin xyz="0.3 0 0"/><axis xyz="0 1 0"/>
  </joint>
  <joint name="right_finger" type="prismatic">
    <parent link="right_hand"/><child link="right_finger"/><axis xyz="0 1 0"/>
    <limit lower="-0.1" upper="0.1"/>
  </joint>
  <joint name="right_lens" type="fixed"><parent link="right_hand"/><child link="right_camera"/></joint>
</robot>
