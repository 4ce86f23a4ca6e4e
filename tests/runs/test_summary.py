from fl.runs.summary import _learned


def test_each_terms_hyperparameters_are_shown_and_its_inputs_ranked():
    hypers = {"noise": 0.5, "term_2.variance": 2.0, "rbf_1.lengthscale_0": 3.0, "rbf_1.lengthscale_1": 1.0}
    metrics = {f"hyper/{name}": value for name, value in hypers.items()}
    learned, ranked = _learned(metrics, ("lengthscale", "noise", "variance"), ("age", "dose"))
    assert "noise 0.5" in learned and "term_2.variance 2" in learned
    assert ranked.startswith("Lengthscales of rbf_1, shortest first: dose 1")


def test_a_learned_period_is_also_given_in_the_inputs_units():
    metrics = {"hyper/period": 0.2, "own_units/period": 7.01}
    assert _learned(metrics, ("period",), ("day",))[1] == "In the inputs' own units: period 7.01."
