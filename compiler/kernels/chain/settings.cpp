// Writes a schedule down as the constants that chain_kernel.cuh reads.

#include <llvm/ADT/STLExtras.h>

#include "compiler/codegen/code.h"
#include "compiler/kernels/chain/schedule.h"

namespace upfuse::compiler {
namespace {

/// A struct of the device's, with its members by name.
class Entry {
 public:
  template <class Value>
  Entry& operator()(const char* name, const Value& value) {
    members_.push_back(str(".", name, " = ", text_of(value)));
    return *this;
  }

  void write(Code& code) const {
    constexpr size_t kPerLine = 6;
    for (size_t i = 0; i < members_.size(); i += kPerLine) {
      const size_t count = std::min(kPerLine, members_.size() - i);
      code.line(i == 0 ? "{" : " ", join(std::span(members_).subspan(i, count)),
                i + count < members_.size() ? "," : "},");
    }
  }

 private:
  static std::string text_of(const Triple& triple) { return braced(triple); }
  static std::string text_of(bool flag) { return bool_literal(flag); }
  template <class Value>
  static std::string text_of(const Value& value) {
    return str(value);
  }

  std::vector<std::string> members_;
};

class SettingsWriter {
 public:
  SettingsWriter(Code& code, const KernelProblem& problem, const Chain& chain, const ChainSchedule& s,
                 const ChainLayout& layout)
      : code_(code), problem_(problem), chain_(chain), s_(s), layout_(layout) {}

  void write() {
    code_.heading("Sizes.");
    code_.line("using Operand = ", device_type(chain_.dtype), ";");
    code_.size_function("int", "samples", chain_.samples.int_text());
    code_.size_function("Int3", "size", extents_text(chain_.size));

    code_.heading("Tiles and warps: see chain_tiles.cuh.");
    code_.constants("Int3",
                    {{"box", braced(layout_.box)}, {"useful", braced(layout_.useful)}, {"halo", braced(layout_.halo)}});
    code_.constants("int", {{"pitch", str(s_.pitch)},
                            {"workers", str(s_.workers)},
                            {"batches", str(s_.batches)},
                            {"batch_rows", str(s_.batch_rows)},
                            {"loader_warps", str(s_.loader_warps())}});
    code_.constants(
        "int", {{"worker_registers", str(s_.worker_registers())}, {"loader_registers", str(s_.loader_registers())}});
    code_.constants("bool", {{"takes_turns", bool_literal(s_.takes_turns)}});

    code_.heading("Shared memory.");
    code_.constants("int", {{"weights_at", str(layout_.weights_at)},
                            {"weight_slots", str(s_.weight_slots)},
                            {"stage_bytes", str(layout_.stage_bytes)}});
    code_.constants("int", {{"patches_at", str(layout_.patches_at(s_))},
                            {"patch_slots", str(s_.patch_slots)},
                            {"patch_bytes", str(layout_.patch_bytes)}});
    code_.constants("int", {{"fill_count", str(chain_.fills.size())}, {"fill_rows", str(layout_.fill_rows)}});
    code_.line();
    write_table("Load loads", chain_.loads.size(), &SettingsWriter::load_entry);
    write_table("Link links", chain_.links.size(), &SettingsWriter::link_entry);
    write_table("Fill fills", chain_.fills.size(), &SettingsWriter::fill_entry);
  }

 private:
  void write_table(const char* declaration, size_t count, Entry (SettingsWriter::*entry)(size_t) const) const {
    if (count == 0) return;
    code_.open("static constexpr ", declaration, "[] =");
    for (size_t i = 0; i < count; ++i) (this->*entry)(i).write(code_);
    code_.close(";");
  }

  [[nodiscard]] Entry load_entry(size_t index) const {
    const Load& load = chain_.loads[index];
    const ChainLayout::Patch& patch = layout_.patches[index];
    const Link& reader = chain_.links[load.first_reader];
    const int64_t channels = problem_.graph[load.node].shape[1].hint();
    Entry entry;
    entry("channels", channels)("vector", std::gcd(channels, 16 / chain_.element_bytes()));
    entry("chunks", s_.chunks(reader))("chunk_units", s_.chunk_units(reader));
    entry("along_channels", load.is_channels_last)("prefetches", load.tensor.has_value());
    entry("offset", load.stretch.first)("phases", reader.phases);
    entry("planes", patch.planes)("plane_rows", patch.plane_rows)("unit_rows", patch.unit_rows)("batch", patch.batch);
    return entry;
  }

  [[nodiscard]] Entry link_entry(size_t index) const {
    const Link& link = chain_.links[index];
    const Triple rows{link.is_loaded ? layout_.patches[link.source].plane_rows : 0, s_.pitch, 1};
    const Triple start = link.is_loaded ? chain_.loads[link.source].stretch.first : Triple{};
    Triple tap_rows{};
    int64_t first_row = 0;
    for (size_t i = 0; i < 3; ++i) {
      tap_rows[i] = link.tap_step[i] * rows[i];
      first_row += (link.first_tap[i] - start[i]) * rows[i];
    }
    int64_t weights_at = 0;
    for (const Link& earlier : std::span(chain_.links).first(s_.weight_slots > 0 ? 0 : index))
      weights_at += s_.chunks(earlier) * volume(earlier.kernel) * s_.tap_bytes(earlier);
    const auto readers = [](const auto& source) { return std::pair(source.first_reader, source.last_reader); };
    const auto [first, last] = link.is_loaded ? readers(chain_.loads[link.source]) : readers(chain_.fills[link.source]);
    Entry entry;
    entry("outputs", link.outputs)("columns", link.columns)("vector", link.vector)("shortfall", link.shortfall);
    entry("is_loaded", link.is_loaded)("source", link.source)("opens", first == index)("closes", last == index);
    entry("chunks", s_.chunks(link))("chunk_units", s_.chunk_units(link));
    entry("kernel", link.kernel)("tap_rows", tap_rows)("first_row", first_row)("phases", link.phases)("lead",
                                                                                                      link.lead);
    entry("stage_taps", layout_.stage_taps(link, s_))("weights_at", weights_at);
    return entry;
  }

  [[nodiscard]] Entry fill_entry(size_t index) const {
    const Fill& fill = chain_.fills[index];
    const int64_t rows_ahead = fill.stretch.last[1] * s_.pitch + fill.stretch.last[2];
    const char* border = fill.boundary == ir::Boundary::Constant  ? "kZeros"
                         : fill.boundary == ir::Boundary::Reflect ? "kReflect"
                                                                  : "kReplicate";
    Entry entry;
    entry("writer", fill.writer)("last_reader", fill.last_reader)("is_operand", fill.input.has_value());
    entry("at", layout_.fills_at(s_) + layout_.places[index].at)("previous", layout_.places[index].previous);
    entry("lookahead", ceil_div(rows_ahead, s_.workers * s_.batch_rows));
    entry("border", border)("before", fill.before)("after", fill.after);
    return entry;
  }

  Code& code_;
  const KernelProblem& problem_;
  const Chain& chain_;
  const ChainSchedule& s_;
  const ChainLayout& layout_;
};

}  // namespace

void write_settings(Code& code, const KernelProblem& problem, const Chain& chain, const ChainSchedule& schedule,
                    const ChainLayout& layout) {
  SettingsWriter(code, problem, chain, schedule, layout).write();
}

}  // namespace upfuse::compiler
