# Domain randomisation: each training episode draws its own gravity, density, motor strength and friction.
shifts:
  - {target: dynamics, mode: uniform, params: {param: gravity, low: 0.7, high: 1.3}}
  - {target: dynamics, mode: uniform, params: {param: body_density, index: all, low: 0.8, high: 1.2}}
  - {target: dynamics, mode: uniform, params: {param: actuator_gear, index: all, low: 0.7, high: 1.3}}
  - {target: dynamics, mode: uniform, params: {param: geom_friction, index: all, low: 0.6, high: 1.2}}
  - {target: observation, mode: gauss, params: {sigma: 0.005}}
