name: quadruped_ppo
algorithm:
  name: flax_ppo
  checkpoint: last
  hparams: {hidden: 64, envs: 64, unroll: 128, epochs: 8, minibatches: 16, learning_rate: 0.0006, initial_discount: 0.99,
    final_discount: 0.999, gae_lambda: 0.95, clip: 0.2, initial_log_std: -0.2, final_log_std: -2.5}
task: quadruped
train:
  seed: 0
  steps: 6004736
  conditions:
  - name: nominal
    shifts: []
eval:
  name: robot
  episodes: 20
  seed: 10000
  grid:
  - name: nominal
    shifts: []
  - name: payload_1.25
    shifts:
    - target: dynamics
      mode: scale
      params: {param: body_mass, index: root, factor: 1.25}
    axis: payload
    severity: 1.25
  - name: payload_1.5
    shifts:
    - target: dynamics
      mode: scale
      params: {param: body_mass, index: root, factor: 1.5}
    axis: payload
    severity: 1.5
  - name: payload_2
    shifts:
    - target: dynamics
      mode: scale
      params: {param: body_mass, index: root, factor: 2.0}
    axis: payload
    severity: 2.0
  - name: payload_3
    shifts:
    - target: dynamics
      mode: scale
      params: {param: body_mass, index: root, factor: 3.0}
    axis: payload
    severity: 3.0
  - name: centre_of_mass_-0.1
    shifts:
    - target: dynamics
      mode: translate
      params:
        param: body_com
        index: root
        offset: [-0.1, 0.0, 0.0]
    axis: centre_of_mass
    severity: -0.1
  - name: centre_of_mass_-0.05
    shifts:
    - target: dynamics
      mode: translate
      params:
        param: body_com
        index: root
        offset: [-0.05, 0.0, 0.0]
    axis: centre_of_mass
    severity: -0.05
  - name: centre_of_mass_0.05
    shifts:
    - target: dynamics
      mode: translate
      params:
        param: body_com
        index: root
        offset: [0.05, 0.0, 0.0]
    axis: centre_of_mass
    severity: 0.05
  - name: centre_of_mass_0.1
    shifts:
    - target: dynamics
      mode: translate
      params:
        param: body_com
        index: root
        offset: [0.1, 0.0, 0.0]
    axis: centre_of_mass
    severity: 0.1
  - name: servo_stiffness_0.5
    shifts:
    - target: dynamics
      mode: scale
      params: {param: actuator_kp, index: all, factor: 0.5}
    axis: servo_stiffness
    severity: 0.5
  - name: servo_stiffness_0.75
    shifts:
    - target: dynamics
      mode: scale
      params: {param: actuator_kp, index: all, factor: 0.75}
    axis: servo_stiffness
    severity: 0.75
  - name: servo_stiffness_1.25
    shifts:
    - target: dynamics
      mode: scale
      params: {param: actuator_kp, index: all, factor: 1.25}
    axis: servo_stiffness
    severity: 1.25
  - name: servo_stiffness_1.5
    shifts:
    - target: dynamics
      mode: scale
      params: {param: actuator_kp, index: all, factor: 1.5}
    axis: servo_stiffness
    severity: 1.5
  - name: motor_strength_0.4
    shifts:
    - target: dynamics
      mode: scale
      params: {param: motor_strength, index: all, factor: 0.4}
    axis: motor_strength
    severity: 0.4
  - name: motor_strength_0.6
    shifts:
    - target: dynamics
      mode: scale
      params: {param: motor_strength, index: all, factor: 0.6}
    axis: motor_strength
    severity: 0.6
  - name: motor_strength_0.8
    shifts:
    - target: dynamics
      mode: scale
      params: {param: motor_strength, index: all, factor: 0.8}
    axis: motor_strength
    severity: 0.8
  - name: motor_strength_1.2
    shifts:
    - target: dynamics
      mode: scale
      params: {param: motor_strength, index: all, factor: 1.2}
    axis: motor_strength
    severity: 1.2
  - name: friction_0.2
    shifts:
    - target: dynamics
      mode: scale
      params: {param: contact_friction, index: all, factor: 0.2}
    axis: friction
    severity: 0.2
  - name: friction_0.35
    shifts:
    - target: dynamics
      mode: scale
      params: {param: contact_friction, index: all, factor: 0.35}
    axis: friction
    severity: 0.35
  - name: friction_0.5
    shifts:
    - target: dynamics
      mode: scale
      params: {param: contact_friction, index: all, factor: 0.5}
    axis: friction
    severity: 0.5
  - name: friction_1.5
    shifts:
    - target: dynamics
      mode: scale
      params: {param: contact_friction, index: all, factor: 1.5}
    axis: friction
    severity: 1.5
  - name: push_25
    shifts:
    - target: dynamics
      mode: push
      params: {force: 25.0, body: root, duration: 5, interval: 100}
    axis: push
    severity: 25.0
  - name: push_50
    shifts:
    - target: dynamics
      mode: push
      params: {body: root, duration: 5, interval: 100}
    axis: push
    severity: 50.0
  - name: push_100
    shifts:
    - target: dynamics
      mode: push
      params: {force: 100.0, body: root, duration: 5, interval: 100}
    axis: push
    severity: 100.0
  - name: push_200
    shifts:
    - target: dynamics
      mode: push
      params: {force: 200.0, body: root, duration: 5, interval: 100}
    axis: push
    severity: 200.0
  - name: sensor_noise_0.1
    shifts:
    - target: observation
      mode: relative
      params: {frac: 0.1}
    axis: sensor_noise
    severity: 0.1
  - name: sensor_noise_0.25
    shifts:
    - target: observation
      mode: relative
      params: {frac: 0.25}
    axis: sensor_noise
    severity: 0.25
  - name: sensor_noise_0.5
    shifts:
    - target: observation
      mode: relative
      params: {frac: 0.5}
    axis: sensor_noise
    severity: 0.5
  - name: sensor_noise_1
    shifts:
    - target: observation
      mode: relative
      params: {frac: 1.0}
    axis: sensor_noise
    severity: 1.0
  - name: latency_1
    shifts:
    - target: latency
      mode: fixed
      params: {}
    axis: latency
    severity: 1.0
  - name: latency_2
    shifts:
    - target: latency
      mode: fixed
      params: {steps: 2}
    axis: latency
    severity: 2.0
  - name: latency_3
    shifts:
    - target: latency
      mode: fixed
      params: {steps: 3}
    axis: latency
    severity: 3.0
  - name: latency_4
    shifts:
    - target: latency
      mode: fixed
      params: {steps: 4}
    axis: latency
    severity: 4.0
