"""The commands as plain functions: each takes one of `configs`, and returns a `runs.Result`.

    from jaxrl.experiments import configs, generic

    result = generic.train(configs.Train("CartPole-v1", steps=2e5))

They write only if the config has an `out`.
"""
