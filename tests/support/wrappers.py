"""Stepping a `ReplayWrapper` through its episode."""


def play(wrapper):
    observations, infos = ([value] for value in wrapper.reset())
    truncated = False
    while not truncated:
        observation, _, _, truncated, info = wrapper.step()
        observations.append(observation)
        infos.append(info)
    return observations, infos
