# One arm, which RoboTwin loads twice.
urdf_path: ../pair/arm.urdf
srdf_path: not-read.srdf
dual_arm: false
joint_stiffness: 700
joint_damping: 90
gripper_stiffness: 400
gripper_damping: 50
move_group: [hand, hand]
arm_joints_name: [[waist, elbow, wrist], [waist, elbow, wrist]]
gripper_name:
  - {base: finger, mimic: [[thumb, -1.0, 0.0]]}
  - {base: finger, mimic: [[thumb, -0.5, 0.01]]}
gripper_bias: 0.15
gripper_scale: [0.005, 0.045]
homestate: [[0, -0.2, 0], [0, -0.2, 0]]
delta_matrix: [[0, 0, 1], [0, 1, 0], [-1, 0, 0]]
robot_pose: [[0, -0.5, 0.8, 0.8, 0, 0, 0.6], [0, -0.4, 0.8, 0.6, 0, 0, 0.8]]
