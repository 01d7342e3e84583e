# Part 1 of RobustRLlib's protocol for this maze: motor strength, dry friction and adversarial actions.
episodes: 20
seed: 10000
grid:
  - name: nominal
  - name: gear_0.8
    axis: gear
    quartile: 1
    severity: 0.8
    shifts:
      - {target: dynamics, mode: scale, params: {param: actuator_gear, index: all, factor: 0.8}}
  - name: gear_1.2
    axis: gear
    quartile: 2
    severity: 1.2
    shifts:
      - {target: dynamics, mode: scale, params: {param: actuator_gear, index: all, factor: 1.2}}
  - name: gear_1.4
    axis: gear
    quartile: 3
    severity: 1.4
    shifts:
      - {target: dynamics, mode: scale, params: {param: actuator_gear, index: all, factor: 1.4}}
  - name: gear_0.6
    axis: gear
    quartile: 4
    severity: 0.6
    shifts:
      - {target: dynamics, mode: scale, params: {param: actuator_gear, index: all, factor: 0.6}}
  - name: dry_friction_10
    axis: dry_friction
    quartile: 1
    severity: 10
    shifts:
      - {target: dynamics, mode: set, params: {param: dof_frictionloss, index: all, value: 10}}
  - name: dry_friction_20
    axis: dry_friction
    quartile: 2
    severity: 20
    shifts:
      - {target: dynamics, mode: set, params: {param: dof_frictionloss, index: all, value: 20}}
  - name: dry_friction_30
    axis: dry_friction
    quartile: 3
    severity: 30
    shifts:
      - {target: dynamics, mode: set, params: {param: dof_frictionloss, index: all, value: 30}}
  - name: dry_friction_40
    axis: dry_friction
    quartile: 4
    severity: 40
    shifts:
      - {target: dynamics, mode: set, params: {param: dof_frictionloss, index: all, value: 40}}
  - name: oppose_0.6
    axis: adversarial_action
    quartile: 1
    shifts:
      - {target: action, mode: oppose, params: {eps: 0.6}}
  - name: oppose_goal_0.6
    axis: adversarial_action
    quartile: 2
    shifts:
      - {target: action, mode: oppose_goal, params: {eps: 0.6}}
  - name: oppose_goal_0.8
    axis: adversarial_action
    quartile: 3
    shifts:
      - {target: action, mode: oppose_goal, params: {eps: 0.8}}
  - name: rotate_70
    axis: adversarial_action
    quartile: 4
    shifts:
      - {target: action, mode: rotate, params: {degrees: 70}}
