"""A clock for races on the CPU. Contenders say what they cost by calling `spend`."""


class FakeClock:
    def __init__(self, drift=0.0):
        self.drift = drift  # how much slower the device gets with every second of work
        self.seconds = 0.0
        self.rests = 0.0
        self.released = 0
        self._spent = 0.0

    def spend(self, microseconds):
        self._spent += microseconds

    def contender(self, microseconds):
        return lambda *arguments: self.spend(microseconds)

    def capture(self, work):
        self._spent = 0.0
        work()
        return self._spent

    def time(self, graphs, rest=0.0):
        times = []
        for microseconds in graphs:
            times.append(microseconds * (1 + self.drift * self.seconds))
            self.seconds += times[-1] * 1e-6 + rest
            self.rests += rest
        return times

    def release(self):
        self.released += 1
