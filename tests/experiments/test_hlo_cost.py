import pytest

from bert_jax.errors import InputError
from bert_jax.experiments.hlo_cost import cost_of
from bert_jax.experiments.tpu_slices import Slice

PROGRAM = """
%overlapped (p: f32[2,8]) -> f32[8,8] {
  ROOT %all-gather.1 = f32[8,8]{1,0:T(8,128)} all-gather(%p), channel_id=7, dimensions={0}
}

%condition (p: (s32[], f32[8])) -> pred[] {
  %limit = s32[]{:T(128)} constant(5)
  ROOT %less = pred[]{:T(512)} compare(%i, %limit), direction=LT
}

%body (p: (s32[], f32[8])) -> (s32[], f32[8]) {
  %fusion.1 = f32[8]{0} fusion(%x), kind=kLoop, backend_config={"estimated_cycles":"100"}
  %sum = (bf16[8]{0:T(8)(2,1)}, f32[]{:T(128)}) all-reduce(%a, %b), channel_id=1, to_apply=%add
  ROOT %kernel = f32[8]{0} custom-call(%x), custom_call_target="tpu_custom_call"
}

ENTRY %main (p: f32[8]) -> f32[8] {
  %p = f32[8]{0} parameter(0)
  %fusion.2 = f32[8,8]{1,0} fusion(%p), calls=%overlapped, backend_config={"estimated_cycles":"30"}
  %fusion.3 = f32[8,8]{1,0} fusion(%p), calls=%overlapped, backend_config={"estimated_cycles":"4"}
  %scatter_fusion.2 = f32[8]{0} fusion(%p), kind=kCustom
  ROOT %loop = (s32[]{:T(128)}, f32[8]{0}) while(%t), condition=%condition, body=%body
}
"""


def test_loops_count_their_trips_and_nothing_is_free():
    cost = cost_of(PROGRAM)
    assert cost.cycles == 34 + 5 * 100
    assert cost.collective_bytes == {"all-gather": 256, "all-reduce": 5 * (16 + 4)}
    assert cost.unestimated == {
        "all-reduce": 5,
        "custom-call tpu_custom_call": 5,
        "scatter_fusion": 1,
    }


def test_a_loop_of_unknown_length_is_listed():
    cost = cost_of(PROGRAM.replace("direction=LT", "direction=NE"))
    assert cost.cycles == 134 and cost.unestimated["loop of unknown length, counted once"] == 1


def test_slices_go_by_gclouds_names():
    assert Slice.named("v5litepod-16") == Slice.named("v5e-16")
    assert Slice.named("v5e-16").chip.clock_hz == pytest.approx(1.5e9, rel=0.01)
    with pytest.raises(InputError, match="There are v4-8, v4-16"):
        Slice.named("v4-4")
