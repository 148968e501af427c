#include "compiler/search/families.h"

namespace upfuse::compiler {

// The words of a direct schedule must not also fit one of Winograd's.
bool takes_winograd(const Choices& wanted) {
  return wanted.list.empty() || wanted.has("winograd") || wanted.has("outputs");
}

std::vector<Family> families_for(const KernelProblem& problem, const Target& target, const Choices& wanted) {
  using enum Engine;
  if (problem.group.kind == Group::Chain) return {{"chain", {Chain}, offer_chain, Family::Chained}};
  if (problem.group.kind == Group::Matrices)
    return {{"wgmma", {Wgmma}, offer_matmul}, {"mma", {Mma}, offer_matmul}, {"fma", {Fma}, offer_matmul}};
  const Family depthwise{"depthwise", {Depthwise}, offer_depthwise, Family::Undivided};
  if (problem.group.kind == Group::Depthwise) return {depthwise};
  if (!problem.convolves())
    return {{"load", {Load}, offer_load}, {"rows", {Rows}, offer_rows}, {"map", {Map}, offer_map}};
  const auto in_jobs_of = [&](int64_t outputs) { return outputs * target.multiprocessors; };
  const Abilities of_tma{false, false, in_jobs_of(2 * 256 * 64)}, of_warps{true, true, in_jobs_of(64 * 64)};
  const Abilities of_mma{true, true, in_jobs_of(64 * 64), true, takes_winograd(wanted)};
  // With fewer channels a job of fma may hold several groups, which the parts of a sum cannot share weights across.
  const Abilities of_fma{true, true, problem.anchor().shape[1].hint() < 4 ? 0 : in_jobs_of(64 * 16), false};
  std::vector<Family> families{
      depthwise,
      {"cuDNN", {Cudnn}, offer_cudnn, Family::ByLibrary},
      {"tensor copies", {Tma, {{"orientation", "channels"}}}, offer_tma, Family::Generated, of_tma},
      {"tensor copies",
       {Tma, {{"orientation", "cells"}}},
       offer_tensor_core,
       Family::Generated,
       {false, true, in_jobs_of(64 * 64), true, takes_winograd(wanted)}},
      {"tensor cores", {Wgmma}, offer_tensor_core, Family::Generated, of_warps},
      {"tensor cores", {Mma}, offer_tensor_core, Family::Generated, of_mma},
      {"fma", {Fma}, offer_fma, Family::Generated, of_fma}};
  // It is wgmma's schedules at a lower rate, which would only lengthen the search.
  if (target.has_wgmma() && wanted.empty())
    std::erase_if(families, [](const Family& family) { return family.choices.engine == Mma; });
  return families;
}

}  // namespace upfuse::compiler
