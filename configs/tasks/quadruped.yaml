env_id: Walk-v0
max_episode_steps: 500
score: {min: 0, max: 750}  # following the command exactly earns 1.5 a step
env_kwargs:
  xml_file: quadruped.xml
  frame_skip: 4
  keyframe: home
  imu_site: imu
  action_scale: 0.5
  gait_frequency: 2.5
  observation: [linear_velocity, angular_velocity, gravity, command, joint_positions, joint_velocities, last_action, phase]
  command_low: [0.3, -0.3, -0.5]
  command_high: [1.0, 0.3, 0.5]
