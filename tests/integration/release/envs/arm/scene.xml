<mujoco>
  <include file="arm.xml"/>
  <worldbody>
    <site name="table_top"/>
    <body name="block" pos="0.3 0.4 0.0398">
      <freejoint/><geom name="block" type="box" size="0.02 0.02 0.02" contype="1"/>
    </body>
    <body name="slab" pos="0.3 0.4 0.0099">
      <freejoint/><geom name="slab" type="box" size="0.1 0.1 0.01" contype="1"/>
    </body>
  </worldbody>
</mujoco>
