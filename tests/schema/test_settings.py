import pytest

import napari_refpr as rp


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({"gain": 0}, "`gain` must be greater than 0; got 0."),
        ({"gain": float("nan")}, "`gain` must be a finite number; got nan."),
        ({"dose": 5}, "There is no setting named dose."),
        ({"bit_depth": 4, "offset": 20}, "`offset` must be below the saturation level of 15 counts; got 20."),
    ],
)
def test_validation_error_names_the_field_and_its_value(keywords, expected):
    with pytest.raises(rp.InputError) as error:
        rp.Detector(**keywords)
    assert str(error.value) == expected


def test_replace_validates_the_new_values():
    with pytest.raises(rp.InputError, match="`visibility`"):
        rp.Bench().replace(visibility=2)


def test_number_of_calibration_frames_is_not_an_imperfection():
    assert rp.Bench(calibration_frames=4).is_ideal
    assert not rp.Bench(calibration_frames=4, drift=0.1).is_ideal
