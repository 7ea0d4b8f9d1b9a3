import pytest

from manygwas.errors import SHOWN_CAUSES, Causes, InputError


def refuse(*messages):
    with Causes() as causes:
        for message in messages:
            causes.add(message)


def test_one_cause_is_its_own_message_and_none_is_no_stop():
    refuse()
    with pytest.raises(InputError, match=r"^A\.$"):
        refuse("A.", "A.")


def test_nested_causes_make_one_list():
    def check():
        with Causes() as causes:
            with causes.gather():
                refuse("A.", "B.")
            raise InputError("C.")

    with pytest.raises(InputError, match=r"^3 things stop this run. \(1\) A. \(2\) B. \(3\) C.$"):
        check()


def test_a_long_list_is_cut():
    with pytest.raises(InputError, match=r"And 5 more\.$"):
        refuse(*map(str, range(SHOWN_CAUSES + 5)))
