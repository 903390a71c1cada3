from lacuna import LossMethod, Score, Scorer


class Ascent(LossMethod):
    def forget_loss(self, answers, job):
        return -answers.token_mean(answers.nll)  # the plainest loss


class One(Scorer):
    version, metrics = 1, {"one": None}

    def score(self, exam):
        return Score({"one": 1.0})
