"""The exact passes. Listed apart from the lossy ones, which themselves use lowering."""

from edgeopt.passes.exact.affine_to_depthwise import affine_to_depthwise
from edgeopt.passes.exact.align_flatten import align_flatten
from edgeopt.passes.exact.anchor_activations import anchor_activations
from edgeopt.passes.exact.arithmetic_to_depthwise import arithmetic_to_depthwise
from edgeopt.passes.exact.cancel_transposes import cancel_transposes
from edgeopt.passes.exact.carry_factors import carry_factors
from edgeopt.passes.exact.dense_to_conv import dense_to_conv
from edgeopt.passes.exact.depth_to_space_as_conv import depth_to_space_as_conv
from edgeopt.passes.exact.dequantize_weights import dequantize_weights
from edgeopt.passes.exact.drop_dropout import drop_dropout
from edgeopt.passes.exact.equalize_dilation import equalize_dilation
from edgeopt.passes.exact.expand_hard_swish import expand_hard_swish
from edgeopt.passes.exact.expand_prelu import expand_prelu
from edgeopt.passes.exact.fold_arithmetic import fold_arithmetic
from edgeopt.passes.exact.fold_batch_norm import fold_batch_norm
from edgeopt.passes.exact.fold_constants import fold_constants
from edgeopt.passes.exact.fold_shuffles import fold_shuffles
from edgeopt.passes.exact.fuse_activations import fuse_activations
from edgeopt.passes.exact.leaky_relu_to_prelu import leaky_relu_to_prelu
from edgeopt.passes.exact.lowest_versions import lowest_versions
from edgeopt.passes.exact.merge_arithmetic import merge_arithmetic
from edgeopt.passes.exact.merge_axes import merge_axes
from edgeopt.passes.exact.merge_reshapes import merge_reshapes
from edgeopt.passes.exact.name_activations import name_activations
from edgeopt.passes.exact.name_norms import name_norms
from edgeopt.passes.exact.narrow_indices import narrow_indices
from edgeopt.passes.exact.narrow_lstm import narrow_lstm
from edgeopt.passes.exact.pad_with_zeros import pad_with_zeros
from edgeopt.passes.exact.pin_shapes import pin_shapes
from edgeopt.passes.exact.restore_dilation import restore_dilation
from edgeopt.passes.exact.shrink_by_pooling import shrink_by_pooling
from edgeopt.passes.exact.slice_and_join import slice_and_join
from edgeopt.passes.exact.slices_to_conv import slices_to_conv
from edgeopt.passes.exact.softmax_to_sigmoid import softmax_to_sigmoid
from edgeopt.passes.exact.spell_out_padding import spell_out_padding
from edgeopt.passes.exact.split_grouped_conv import split_grouped_conv
from edgeopt.passes.exact.split_joined_dense import split_joined_dense
from edgeopt.passes.exact.split_wide_dense import split_wide_dense
from edgeopt.passes.exact.stack_frames import stack_frames
from edgeopt.passes.exact.stage_mean import stage_mean
from edgeopt.passes.exact.standardize_ops import standardize_ops
from edgeopt.passes.exact.sum_to_mean import sum_to_mean
from edgeopt.passes.exact.tile_to_resize import tile_to_resize
from edgeopt.passes.exact.tile_upsampling import tile_upsampling
from edgeopt.passes.exact.unfuse_activations import unfuse_activations
from edgeopt.passes.exact.unroll_lstm import unroll_lstm

EXACT = [
    affine_to_depthwise,
    align_flatten,
    anchor_activations,
    arithmetic_to_depthwise,
    cancel_transposes,
    carry_factors,
    dense_to_conv,
    depth_to_space_as_conv,
    dequantize_weights,
    drop_dropout,
    equalize_dilation,
    expand_hard_swish,
    expand_prelu,
    fold_arithmetic,
    fold_batch_norm,
    fold_constants,
    fold_shuffles,
    fuse_activations,
    leaky_relu_to_prelu,
    lowest_versions,
    merge_arithmetic,
    merge_axes,
    merge_reshapes,
    name_activations,
    name_norms,
    narrow_indices,
    narrow_lstm,
    pad_with_zeros,
    pin_shapes,
    restore_dilation,
    shrink_by_pooling,
    slice_and_join,
    slices_to_conv,
    softmax_to_sigmoid,
    spell_out_padding,
    split_grouped_conv,
    split_joined_dense,
    split_wide_dense,
    stack_frames,
    stage_mean,
    standardize_ops,
    sum_to_mean,
    tile_to_resize,
    tile_upsampling,
    unfuse_activations,
    unroll_lstm,
]
