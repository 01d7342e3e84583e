# Part 3 of RobustRLlib's protocol for Pusher: four channels, alone and together.
episodes: 20
seed: 10000
grid:
  - name: nominal
  - name: theta_p
    shifts:
      - &masses {target: dynamics, mode: loguniform, params: {param: body_mass, index: all, low: 0.0312, high: 32.0}}
      - &object {target: dynamics, mode: loguniform, params: {param: body_mass, index: object, low: 0.1143, high: 3.7681}}
      - &damping {target: dynamics, mode: loguniform, params: {param: dof_damping, index: all, low: 0.0179, high: 1788.8544}}
      - &gear {target: dynamics, mode: loguniform, params: {param: actuator_gear, index: all, low: 0.1768, high: 5.6569}}
  - name: theta_tau
    shifts:
      - &period {target: latency, mode: substep, params: {lambda_low: 50, lambda_high: 400}}
  - name: theta_o
    shifts:
      - &noise
        target: observation
        mode: relative
        params:
          frac: 0.125
          ref_std: [0.22528, 0.19179, 0.36004, 0.42382, 0.71866, 0.33709, 0.41662, 0.16076, 0.25745, 0.82609, 0.74802, 0.62501,
                    0.44512, 0.53496, 0.14197, 0.15213, 0.07694, 0.08553, 0.09131, 0, 0, 0, 0]
  - name: theta_z
    shifts:
      - &goal {target: dynamics, mode: translate, params: {param: body_pos_xyz, index: goal, offset: [0.1768, 0.1768, 0]}}
  - name: compound
    shifts: [*masses, *object, *damping, *gear, *period, *noise, *goal]
