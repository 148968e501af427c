#pragma once

// The constants of the cost model, fitted together to timings of schedules on an H200. A fit trades one constant
// against another, so none is a measurement of the hardware by itself. Times are in cycles.

namespace upfuse::compiler::cost {

/// The exponent of the norm that combines the resources: the lower, the more they get in each other's way.
constexpr double kSoftness = 2.8;
/// The share of a job that the first and the last one add, with and without tensor cores.
constexpr double kRamp = 0.033;
constexpr double kPlainTail = 5.1;
/// Waits for a batch of inputs, for streamed weights, and for a load of a kernel without loaders.
constexpr double kLoadLatency = 460;
constexpr double kWeightLatency = 240;
constexpr double kPlainLatency = 110;
/// How much longer a load takes while DRAM is busy.
constexpr double kCrowdedLatency = 0.894;
/// A loader's time for a load, for an op of the prologue, for finding a row, and for handing over a chunk.
constexpr double kLoaderCyclesPerValue = 8.6;
constexpr double kLoaderCyclesPerOp = 4.7;
constexpr double kLoaderCyclesPerRow = 57;
constexpr double kLoaderCyclesPerChunk = 130;
/// The slow-down of a loader that spills, and the Feeding::crowding at which it starts.
constexpr double kCrowdingPenalty = 0.16;
constexpr double kHarmlessCrowding = 0.82;
/// The set-up of a stage by wgmma and by mma.sync, of a job, of a staged store's buffer and round, and of a meeting
/// of the warps.
constexpr double kStageCycles = 28;
constexpr double kWarpStageCycles = 55;
constexpr double kJobCycles = 180;
constexpr double kFlushCycles = 350;
constexpr double kRoundCycles = 310;
constexpr double kMeetingCycles = 66;
/// A thread's wait for each byte that its epilogue reads, and how that grows with the cells that crowd its registers.
constexpr double kOperandCycles = 14;
constexpr double kOperandRowPenalty = 0.04;
/// Bytes that a multiprocessor stores in a cycle, and takes in of its resident weights.
constexpr double kStoreBytesPerCycle = 43;
constexpr double kStartBytesPerCycle = 27;
/// A thread's instructions for each of its cells, for a matrix instruction, and for a state that it gathers.
constexpr double kRowInstructions = 6.2;
constexpr double kProductInstructions = 3.6;
constexpr double kGatherInstructions = 12;
/// The share of the issue slots that an epilogue and the FMA loop use, and of wgmma's rate that mma.sync has.
constexpr double kEpilogueIssueRate = 0.84;
constexpr double kFmaIssueRate = 0.48;
constexpr double kWarpMultiplyRate = 0.688;
/// How much of the shorter of multiplies and epilogue hides behind the other: between workers, between blocks, and
/// between workers that stream the same weights.
constexpr double kWgmmaOverlap = 0.617;
constexpr double kBlockOverlap = 0.688;
constexpr double kInStepOverlap = 0.055;
/// The same for the stores of an epilogue, when copiers make them and when it does itself.
constexpr double kCopierOverlap = 0.573;
constexpr double kDirectStoreOverlap = 0.4;
/// The share of channels-last stores that no other worker's multiplies hide.
constexpr double kExposedStoreShare = 0.9;
/// Slow-downs for few warps, with and without tensor cores, for each missing register, and for a full patch ring.
constexpr double kFewWarpsPenalty = 0.37;
constexpr double kPlainWarpsPenalty = 1.6;
constexpr double kSpillPenalty = 0.053;
constexpr double kFullRingPenalty = 0.26;
/// What a worker wants beside its accumulators: always, for mma.sync, for each cell, and for a staged store.
constexpr double kBaseRegisters = 38;
constexpr double kWarpRegisters = 20;
constexpr double kRowRegisters = 0.935;
constexpr double kStagedRowRegisters = 2.9;
constexpr double kStripRegisters = 8.9;
/// Shared memory's cycles for each 128 bytes that pass through it from planes, from channels-last, and to DRAM.
constexpr double kPlanarLoadCycles = 4.3;
constexpr double kPackedLoadCycles = 4.2;
constexpr double kDirectStoreCycles = 1.04;
constexpr double kStagedStoreCycles = 1.46;
/// The share of the tensor cores' own reads that delays all those.
constexpr double kOperandReadShare = 0.11;
/// DRAM's time in bytes: for a sector shared by two jobs or two warps, for each piece that a warp or a tile writes,
/// and for each byte read from the L2 cache.
constexpr double kSeamBytes = 6.2;
constexpr double kOpenSeamBytes = 170;
constexpr double kWarpPieceBytes = 1.6;
constexpr double kTilePieceBytes = 1.31;
constexpr double kPatchBytes = 0.022;
constexpr double kSlicedPatchBytes = 0.047;
constexpr double kStarvedPatchBytes = 0.531;
constexpr double kWeightBytes = 0.013;

}  // namespace upfuse::compiler::cost
