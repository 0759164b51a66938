from fal_robot.sync.reporter import FrameRateMeter


def test_frame_rate_ignores_short_windows_and_falls_to_zero():
    meter = FrameRateMeter(1000, iter([0, 4, 4.1, 10]).__next__)
    assert [meter.measure_rate(frames) for frames in (1060, 1060, 1060)] == [15, 15, 0]
