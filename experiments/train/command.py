"""`jaxrl train`: any agent on any environment."""

import dataclasses

from jaxrl.experiments import configs
from jaxrl.experiments.runs import Result, agents, cluster, training
from jaxrl.experiments.runs.folder import Folder

__all__: list[str] = []


def train(config: configs.Train) -> Result:
    """Returns the trained agent and its state, its `metrics`, and its score on fresh episodes."""
    cluster.join(config)
    asked = record_of(config)
    agent = agents.build(asked)
    record = agents.complete(asked, agent)
    devices = training.devices_for(agent, config)
    folder = Folder(config, training.FILES, record)
    agents.keep_data(folder, record, agent)

    with agents.closing(agent):
        result = training.train(agent, config, folder, devices)
        returns = agent.evaluate(result.state, training.evaluation_key(config.seed))
    summary = {"eval_return": float(returns.mean()), **result.summary}
    return folder.finish(dataclasses.replace(result, summary=summary))


def record_of(config: configs.Train) -> agents.Record:
    """Returns what the flags ask for, as `config.json` has it."""
    return config.flags() | {"settings": config.settings()}
