import asyncio

import numpy as np
import pytest

from lgflight.autopilot.identification_data import read_flight_data
from lgflight.commands.calibrate import identify_dynamics
from lgflight.core.clock import SYSTEM_CLOCK
from lgflight.core.errors import LgflightError
from lgflight.core.records import Velocity
from lgflight.sitl.px4_launcher import start_px4_sitl
from lgflight.vehicle.config import load_vehicle
from lgflight.vehicle.step_response import compute_step_response
from tests.autopilot.test_px4_adapter import connect_and_take_off, enter_offboard, stream_command
from tests.support.helpers import DATA_DIRECTORY, require_shared_path, requires_px4

X500_CSV = (DATA_DIRECTORY / "x500_flight.csv").read_text()
SHORT_CSV = "".join(X500_CSV.splitlines(keepends=True)[:400])


@pytest.mark.parametrize("name", ["sih", "x500"])
def test_fit_to_half_of_px4_flight_predicts_other_half(tmp_path, name):
    header, *rows = (DATA_DIRECTORY / f"{name}_flight.csv").read_text().splitlines(keepends=True)
    first_path, second_path = tmp_path / "first.csv", tmp_path / "second.csv"
    first_path.write_text("".join([header, *rows[:2250]]))
    second_path.write_text("".join([header, *rows[2250:]]))
    assert identify_dynamics(first_path, second_path).velocity_rms_m_s <= 0.25
    assert identify_dynamics(second_path, first_path).velocity_rms_m_s <= 0.25


@pytest.mark.parametrize("name", ["sih", "x500"])
def test_shipped_dynamics_match_fit(name):
    fitted = identify_dynamics(DATA_DIRECTORY / f"{name}_flight.csv").dynamics
    shipped = load_vehicle(name).response
    assert fitted.model_dump() == pytest.approx(shipped.model_dump(), rel=0.05, abs=0.02)


@pytest.mark.parametrize(
    "reformat",
    [
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", "\t").upper(),
        lambda text: "\ufeffFlight 3, Tuesday\r\n\r\n" + text.replace("\n", "\r\n,,,\r\n"),
        lambda text: text.replace(",", ", ").replace("v_north", "V North"),
    ],
    ids=["decimal_commas", "tabs_upper_case", "title_and_empty_rows", "spaces"],
)
def test_spreadsheet_dialect_gives_same_data(tmp_path, reformat):
    (tmp_path / "original.csv").write_text(SHORT_CSV)
    (tmp_path / "reformatted.csv").write_bytes(reformat(SHORT_CSV).encode())
    expected = read_flight_data(tmp_path / "original.csv")
    actual = read_flight_data(tmp_path / "reformatted.csv")
    np.testing.assert_array_equal(actual.commands, expected.commands)
    np.testing.assert_array_equal(actual.velocity_m_s, expected.velocity_m_s)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (SHORT_CSV.replace("0.0200,1.4630", "#N/A,1.4630"), "line 3: t is '#N/A'"),
        (SHORT_CSV.replace("0.0200,1.4630", "0.0200,146.3"), "must be in m/s"),
        (SHORT_CSV.replace("v_down", "vz"), "needs one column named v_down"),
        (SHORT_CSV.replace("0.0200,1.4630", "0.0200,oops"), "line 3: cmd_forward is 'oops'"),
        (SHORT_CSV.replace("0.0200,1.4630", "0.0200,1,4630"), "line 3: has 16 values"),
        (SHORT_CSV.replace("\n0.0400,", "\n0.0100,"), "t goes from 0.02 to 0.01"),
        (SHORT_CSV[: SHORT_CSV.index("\n1.0000")], "less than 5 s"),
    ],
    ids=range(8),
)
def test_invalid_csv_error_names_cause(tmp_path, text, message):
    (tmp_path / "flight.csv").write_text(text)
    with pytest.raises(LgflightError, match=message):
        read_flight_data(tmp_path / "flight.csv")


def test_flight_with_swapped_axes_is_rejected(tmp_path):
    (tmp_path / "flight.csv").write_text(X500_CSV.replace("v_north,v_east", "v_east,v_north"))
    with pytest.raises(LgflightError, match="north-east-down"):
        identify_dynamics(tmp_path / "flight.csv")


@pytest.mark.parametrize("name", ["small", "events"])
def test_ulog_without_offboard_flight_is_rejected(name):
    with pytest.raises(LgflightError, match="no Offboard flight"):
        read_flight_data(require_shared_path(f"samples/ulogs/{name}.ulg"))


@requires_px4
def test_fit_to_px4_ulog_recovers_step_response(tmp_path):
    async def fly_random_commands(url):
        async with connect_and_take_off(url, SYSTEM_CLOCK) as autopilot:
            stream = await enter_offboard(autopilot)
            await stream_command(autopilot, stream, Velocity(0, 0, 2, 0), 5)
            for command in np.random.default_rng(0).uniform(-1.5, 1.5, (50, 4)):
                await stream_command(autopilot, stream, Velocity(*command), 1.0)

    with start_px4_sitl(5.0, {"SDLOG_BACKEND": 1}, tmp_path) as url:
        asyncio.run(fly_random_commands(url))
    result = identify_dynamics(next(tmp_path.glob("log/*/*.ulg")))
    assert result.velocity_rms_m_s < 0.25
    expected = compute_step_response(load_vehicle("sih").response.to_record())
    actual = compute_step_response(result.dynamics.to_record())
    np.testing.assert_allclose(actual, expected, rtol=0.2)
