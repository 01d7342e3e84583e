<!-- A 9 kg quadruped with twelve position servos. Its feet and its trunk touch the floor. -->
<mujoco model="quadruped">
  <compiler angle="radian"/>
  <option timestep="0.005"/>
  <statistic extent="0.7"/>
  <default>
    <joint axis="0 1 0" armature="0.02" damping="0.1"/>
    <geom type="capsule" contype="0" conaffinity="0" friction="0.8" rgba="0.25 0.27 0.3 1"/>
    <position kp="30" kv="0.8" forcerange="-18 18"/>
    <default class="hip"><joint axis="1 0 0"/><geom type="sphere" size="0.04" mass="0.4"/></default>
    <default class="thigh"><geom size="0.022" fromto="0 0 0 0 0 -0.17" mass="0.45"/></default>
    <default class="shin"><geom size="0.014" fromto="0 0 0 0 0 -0.17" mass="0.1"/></default>
    <default class="foot">
      <geom type="sphere" size="0.025" pos="0 0 -0.17" mass="0.05" contype="1" rgba="0.9 0.5 0.1 1"/>
    </default>
  </default>
  <asset>
    <texture type="skybox" builtin="gradient" rgb1="0.6 0.7 0.85" rgb2="0.2 0.25 0.35" width="32" height="32"/>
    <texture name="tiles" type="2d" builtin="checker" rgb1="0.7 0.7 0.7" rgb2="0.55 0.55 0.55" width="32" height="32"/>
    <material name="tiles" texture="tiles" texrepeat="4 4" texuniform="true"/>
  </asset>
  <worldbody>
    <light directional="true" pos="0 0 3" dir="0 0.3 -1"/>
    <geom name="floor" type="plane" size="0 0 0.1" conaffinity="1" material="tiles" rgba="1 1 1 1"/>
    <body name="trunk" pos="0 0 0.365">
      <freejoint name="base"/>
      <site name="imu"/>
      <geom name="trunk" size="0.07" fromto="-0.16 0 0 0.16 0 0" mass="5" contype="1" rgba="0.9 0.5 0.1 1"/>
      <body name="front_left_hip" pos="0.18 0.11 0">
        <joint name="front_left_hip" class="hip"/><geom class="hip"/>
        <body name="front_left_thigh">
          <joint name="front_left_thigh"/><geom class="thigh"/>
          <body name="front_left_shin" pos="0 0 -0.17">
            <joint name="front_left_knee" range="-2.6 -0.3"/><geom class="shin"/>
            <geom name="front_left_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="front_right_hip" pos="0.18 -0.11 0">
        <joint name="front_right_hip" class="hip"/><geom class="hip"/>
        <body name="front_right_thigh">
          <joint name="front_right_thigh"/><geom class="thigh"/>
          <body name="front_right_shin" pos="0 0 -0.17">
            <joint name="front_right_knee" range="-2.6 -0.3"/><geom class="shin"/>
            <geom name="front_right_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="rear_left_hip" pos="-0.18 0.11 0">
        <joint name="rear_left_hip" class="hip"/><geom class="hip"/>
        <body name="rear_left_thigh">
          <joint name="rear_left_thigh"/><geom class="thigh"/>
          <body name="rear_left_shin" pos="0 0 -0.17">
            <joint name="rear_left_knee" range="-2.6 -0.3"/><geom class="shin"/>
            <geom name="rear_left_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="rear_right_hip" pos="-0.18 -0.11 0">
        <joint name="rear_right_hip" class="hip"/><geom class="hip"/>
        <body name="rear_right_thigh">
          <joint name="rear_right_thigh"/><geom class="thigh"/>
          <body name="rear_right_shin" pos="0 0 -0.17">
            <joint name="rear_right_knee" range="-2.6 -0.3"/><geom class="shin"/>
            <geom name="rear_right_foot" class="foot"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position joint="front_left_hip"/>
    <position joint="front_left_thigh"/>
    <position joint="front_left_knee"/>
    <position joint="front_right_hip"/>
    <position joint="front_right_thigh"/>
    <position joint="front_right_knee"/>
    <position joint="rear_left_hip"/>
    <position joint="rear_left_thigh"/>
    <position joint="rear_left_knee"/>
    <position joint="rear_right_hip"/>
    <position joint="rear_right_thigh"/>
    <position joint="rear_right_knee"/>
  </actuator>
  <keyframe>
    <key name="home" qpos="0 0 0.275 1 0 0 0  0 0.75 -1.5  0 0.75 -1.5  0 0.75 -1.5  0 0.75 -1.5"/>
  </keyframe>
</mujoco>
