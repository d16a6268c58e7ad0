<robot name="arm">
  <link name="foot"/><link name="upper"/><link name="fore"/><link name="hand"/>
  <link name="finger"/><link name="thumb"/><link name="camera"/>
  <joint name="waist" type="continuous">
    <parent link="foot"/><child link="upper"/><origin xyz="0 0 0.3"/><axis xyz="0 0 1"/>
  </joint>
  <joint name="elbow" type="continuous">
    <parent link="upper"/><child link="fore"/><origin xyz="0.2 0 0"/><axis xyz="0 1 0"/>
  </joint>
  <joint name="wrist" type="continuous">
    <parent link="fore"/><child link="hand"/><origin xyz="0.2 0 0"/><axis xyz="1 0 0"/>
  </joint>
  <joint name="finger" type="prismatic">
    <parent link="hand"/><child link="finger"/><origin xyz="0.1 0 0"/><axis xyz="0 1 0"/>
    <limit lower="-0.1" upper="0.1"/>
  </joint>
  <joint name="thumb" type="prismatic">
    <parent link="hand"/><child link="thumb"/><origin xyz="0.1 0 0"/><axis xyz="0 1 0"/>
    <limit lower="-0.1" upper="0.1"/>
  </joint>
  <joint name="lens" type="fixed">
    <parent link="hand"/><child link="camera"/><origin xyz="0 0 0.05" rpy="0 0.3 0"/>
  </joint>
</robot>
