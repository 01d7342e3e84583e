env_id: CarRacing-v2
env_kwargs: {continuous: true, domain_randomize: false}
score: {min: -30.44, max: 900.0}
observation: {frames: 4, gray: true}
