# What differs between a walking robot and its model. `root` is the robot's base, whatever its name.
episodes: 20
seed: 10000
grid:
  - name: nominal
  - name: payload  # times the mass of the base
    sweep: {factor: [1.25, 1.5, 2, 3]}
    shifts: [{target: dynamics, mode: scale, params: {param: body_mass, index: root, factor: $factor}}]
  - name: centre_of_mass  # metres forward
    sweep: {x: [-0.1, -0.05, 0.05, 0.1]}
    shifts: [{target: dynamics, mode: translate, params: {param: body_com, index: root, offset: [$x, 0, 0]}}]
  - name: servo_stiffness
    sweep: {factor: [0.5, 0.75, 1.25, 1.5]}
    shifts: [{target: dynamics, mode: scale, params: {param: actuator_kp, index: all, factor: $factor}}]
  - name: motor_strength
    sweep: {factor: [0.4, 0.6, 0.8, 1.2]}
    shifts: [{target: dynamics, mode: scale, params: {param: motor_strength, index: all, factor: $factor}}]
  - name: friction
    sweep: {factor: [0.2, 0.35, 0.5, 1.5]}
    shifts: [{target: dynamics, mode: scale, params: {param: contact_friction, index: all, factor: $factor}}]
  - name: push  # newtons, for 5 steps in every 100
    sweep: {force: [25, 50, 100, 200]}
    shifts: [{target: dynamics, mode: push, params: {body: root, force: $force, duration: 5, interval: 100}}]
  - name: sensor_noise  # times each input's standard deviation
    sweep: {frac: [0.1, 0.25, 0.5, 1]}
    shifts: [{target: observation, mode: relative, params: {frac: $frac}}]
  - name: latency  # control steps
    sweep: {steps: [1, 2, 3, 4]}
    shifts: [{target: latency, mode: fixed, params: {steps: $steps}}]
