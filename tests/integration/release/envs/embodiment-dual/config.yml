# Both arms in one URDF, with every key that has a default left out.
urdf_path: ./robot.urdf
dual_arm: true
move_group: [left_hand, right_hand]
arm_joints_name: [[left_waist, left_elbow], [right_waist, right_elbow]]
gripper_name: [{base: left_finger}, {base: right_finger}]
gripper_bias: 0.2
gripper_scale: [0.0, 0.04]
