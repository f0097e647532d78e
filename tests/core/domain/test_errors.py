import copy

from open_scaffold import ProviderError, ScaffoldError, StepError


def test_an_error_comes_back_from_its_json_with_its_type_and_causes():
    error = StepError("Step 'x' failed", code="RATE_LIMITED", session_id="s", details={"name": "x"})
    error.__cause__ = ProviderError("RATE_LIMITED", retry_after=2)
    error.__cause__.__cause__ = OSError("boom")
    back = ScaffoldError.from_dict(error.to_dict())
    assert (type(back), back.code, back.step, back.session_id) == (StepError, "RATE_LIMITED", "x", "s")
    assert (back.__cause__.retry_after, back.__cause__.retryable, back.__cause__.category) == (2, True, "integration")
    assert str(back.__cause__.__cause__) == "boom"


def test_an_error_may_be_among_its_own_causes():
    error, other = StepError("a"), StepError("b")
    error.__cause__, other.__cause__ = other, error
    assert error.to_dict()["cause"] == StepError("b").to_dict()


def test_an_exception_will_do_as_a_message():
    assert StepError(ValueError("boom")).message == "boom"


def test_an_error_can_be_copied():
    assert copy.copy(ProviderError("REFUSED", "no")).to_dict() == ProviderError("REFUSED", "no").to_dict()
