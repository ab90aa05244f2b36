import numpy as np
from ranks import write_job

import demitasse
from demitasse.runtime import buckets, launch
from demitasse.runtime.team import Team


class Recorder(Team):
    """The first of two ranks. It notes what every bucket holds as each one leaves."""

    def __init__(self):
        super().__init__(0, 2)
        self.buckets, self.seen = {}, []

    def stage(self, bucket):
        self.buckets.setdefault(id(bucket), bucket)

    def start_sum(self, bucket):
        self.seen.append([each.block.copy() for each in self.buckets.values()])

    def finish_sums(self):
        self.final = [each.block.copy() for each in self.buckets.values()]


def test_a_bucket_leaves_once_it_is_complete_and_before_backward_ends(folder, monkeypatch):
    monkeypatch.setattr(buckets, "BUCKET_FLOATS", 8)
    monkeypatch.setattr(launch, "_team", team := Recorder())
    demitasse.Solver(write_job()).step()
    assert len(team.seen) == len(team.final) == 2
    for index, final in enumerate(team.final):
        assert final.any() and np.array_equal(team.seen[index][index], final)
    assert not np.array_equal(team.seen[0][1], team.final[1])
