#include "ir/spec/reader.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/Path.h>

#include <algorithm>

#include "ir/spec/formula.h"
#include "ir/spec/limits.h"
#include "ir/spec/op_table.h"
#include "ir/text.h"

namespace upfuse::ir {
namespace {

std::vector<std::string> names_of(std::span<const Key> keys) {
  std::vector<std::string> names;
  for (const Key& key : keys) names.push_back(key.name);
  return names;
}

void read_settings(const Fields& top, Spec& spec) {
  if (const auto name = top.find("name")) spec.name = name->text();
  if (const auto dtype = top.find("dtype")) spec.dtype = read_dtype(*dtype);
  if (const auto math = top.find("math")) spec.math = static_cast<Math>(math->choice({"tf32", "ieee"}));
  if (const auto layout = top.find("layout")) {
    spec.layout = static_cast<Layout>(layout->choice({"contiguous", "channels_last"}));
  }
}

Size read_input_size(const Item& item, const Spec& spec) {
  const std::vector<std::string>& names = spec.dim_names;
  const auto index = static_cast<int>(std::find(names.begin(), names.end(), item.text()) - names.begin());
  if (index < std::ssize(names)) return Size::dim(index, spec.dim_hints[index]);
  if (!item.as_number()) {
    item.fail(str(quote(item.text()), " is neither a number nor a name from dims", suggestion(item.text(), names)));
  }
  return item.integer(1, kMaxAxis);
}

void read_inputs(const Fields& top, Scope& scope) {
  Spec& spec = scope.spec();
  const std::vector<Entry> dims = top.find("dims") ? top.require("dims").entries() : std::vector<Entry>();
  if (std::ssize(dims) > kMaxDims) dims[kMaxDims].key.fail(str("a spec may have at most ", kMaxDims, " dims"));
  for (const Entry& dim : dims) {
    spec.dim_names.push_back(dim.name);
    spec.dim_hints.push_back(dim.value.integer(1, kMaxAxis));
  }
  for (const Entry& input : top.require("inputs").entries()) {
    Shape shape;
    for (const Item& size : input.value.labelled("the shape of " + quote(input.name)).list()) {
      shape.push_back(read_input_size(size, spec));
      // Only the batch may be empty.
      if (shape.size() > 1) scope.require(shape.back() - 1, size, str("input ", quote(input.name), " is empty"));
    }
    scope.define({input.name, Value::Input, shape}, input.key);
  }
  if (spec.values.empty()) top.require("inputs").fail("a spec needs at least one input");
  for (int index = 0; index < std::ssize(dims); ++index) {
    const auto uses_dim = [&](const Value& input) {
      return std::count(input.shape.begin(), input.shape.end(), Size::dim(index, spec.dim_hints[index])) > 0;
    };
    if (std::none_of(spec.values.begin(), spec.values.end(), uses_dim)) {
      dims[index].key.fail(str("no input uses the dim ", quote(dims[index].name)));
    }
  }
}

void read_conditions(const Item& conditions, Scope& scope) {
  const std::vector<Item> items = conditions.list();
  if (std::ssize(items) > kMaxConditions)
    items[kMaxConditions].fail(str("a spec may have at most ", kMaxConditions, " conditions"));
  for (const Item& item : items) {
    const Size slack = read_condition(item, scope.spec());
    scope.require(slack, item, str("the condition ", quote(item.text()), " does not hold"), " for the sizes in dims");
  }
}

void read_params(const Item& params, Scope& scope) {
  for (const Entry& param : params.entries()) {
    Shape shape;
    for (const Item& size : param.value.labelled("the shape of " + quote(param.name)).list()) {
      shape.emplace_back(size.integer(1, kMaxAxis));
    }
    scope.define({param.name, Value::Weight, shape}, param.key);
  }
}

struct OpName {
  const OpInfo* info;
  /// From a 1d, 2d or 3d suffix; 0 without one.
  int spatial_rank;
};

OpName find_op(const Item& word) {
  const std::string wanted = unqualified(word.text());
  std::vector<std::string> names;
  for (const OpInfo& info : op_table()) {
    const std::string name = normalised(info.name);
    if (wanted == name) return {&info, 0};
    for (int rank = 1; info.has_rank_suffix && rank <= 3; ++rank) {
      if (wanted == str(name, rank, "d")) return {&info, rank};
    }
    names.emplace_back(info.name);
  }
  word.fail(str("unknown op ", quote(word.text()), suggestion(word.text(), names)));
}

Fields read_arguments(const Item& word, const std::optional<Item>& given, const OpInfo& info) {
  std::vector<Entry> entries;
  if (given && given->is_map()) {
    entries = given->entries();
  } else if (given && !given->is_null()) {
    if (!info.has_shorthand) {
      given->fail(info.keys.empty() ? str(info.name, " takes no value")
                                    : str(info.name, " needs its arguments by name: {", info.keys[0].name, ": ...}"));
    }
    entries.push_back({info.keys[0].name, word, given->labelled(info.keys[0].name)});
  }
  std::vector<std::string> allowed = names_of(info.keys);
  allowed.insert(allowed.end(), {"name", "input"});
  return {word, std::string(info.name), std::move(entries), allowed};
}

void read_op(const Item& item, Scope& scope) {
  Item word = item.labelled("an op");
  std::optional<Item> given;
  if (item.is_map()) {
    const std::vector<Entry> entries = item.entries();
    if (entries.empty()) item.fail("an item of ops must name an op");
    if (entries.size() > 1) {
      entries[1].key.fail(str("an item of ops holds one op: indent ", quote(entries[1].name), " further if it is an ",
                              "argument of ", quote(entries[0].name), ", or start a new item with '-'"));
    }
    word = entries[0].key;
    given = entries[0].value;
  }
  const OpName op = find_op(word);
  const Fields arguments = read_arguments(word, given, *op.info);

  Spec& spec = scope.spec();
  const std::optional<Item> source = arguments.find("input");
  const ValueId input = source ? scope.lookup(*source) : spec.ops.empty() ? 0 : spec.ops.back().result;
  const std::string name = arguments.find("name") ? arguments.require("name").text() : str(spec.ops.size());
  if (scope.has(name)) arguments.place_of("name").fail("duplicate name " + quote(name));
  const OpContext context{scope, op.info->name, name, arguments, spec.values[input].shape};
  const bool flat_batch_norm = op.info->name == "batch_norm" && op.spatial_rank == 1 && context.rank() == 2;
  if (op.spatial_rank != 0 && op.spatial_rank != context.rank() - 2 && !flat_batch_norm) {
    word.fail(str(word.text(), " needs an input of ", op.spatial_rank + 2, " axes, but gets ",
                  bracketed(hints(context.input))));
  }
  ReadOp read = op.info->read(context);
  const ValueId result = scope.define({name, Value::Result, std::move(read.shape)}, arguments.place_of("name"));
  spec.values[result].dtype = read.dtype;
  spec.ops.push_back({op.info->name, input, result, std::move(read.detail)});
}

void read_outputs(const Item& outputs, Scope& scope) {
  Spec& spec = scope.spec();
  std::set<std::string> seen;
  for (const Item& name : outputs.one_or_more()) {
    if (!seen.insert(name.text()).second) name.fail("duplicate output " + quote(name.text()));
    spec.outputs.push_back({name.text(), scope.lookup(name)});
  }
  if (spec.outputs.empty()) outputs.fail("outputs must name at least one value");
}

void read_dtypes(const Item& dtypes, Spec& spec) {
  for (const Entry& entry : dtypes.entries()) {
    const DType dtype = read_own_dtype(entry.value, spec);
    bool is_known = false;
    const auto offer = [&](auto& tensor) {
      if (tensor.name != entry.name) return;
      tensor.dtype = dtype;
      is_known = true;
    };
    for (const ValueId id : spec.with_role(Value::Input)) offer(spec.values[id]);
    for (Output& output : spec.outputs) offer(output);
    if (!is_known) entry.key.fail("no input or output is named " + quote(entry.name));
  }
}

void read_state(const Item& state, Scope& scope) {
  Spec& spec = scope.spec();
  const std::vector<TensorInfo> inputs = spec.infos(Value::Input, spec.dim_hints);
  const std::vector<TensorInfo> outputs = spec.output_infos(spec.dim_hints);
  const auto index_in = [](const std::vector<TensorInfo>& infos, const Item& name, const char* role) {
    std::vector<std::string> names;
    std::ranges::transform(infos, std::back_inserter(names), &TensorInfo::name);
    const auto found = std::ranges::find(names, name.text());
    if (found == names.end())
      name.fail(str("no ", role, " is named ", quote(name.text()), suggestion(name.text(), names)));
    return static_cast<int>(found - names.begin());
  };
  for (const Entry& entry : state.entries()) {
    const State own{index_in(inputs, entry.key, "input"), index_in(outputs, entry.value, "output")};
    if (std::ranges::count(spec.states, own.output, &State::output) > 0)
      entry.value.fail(str("output ", quote(entry.value.text()), " replaces two inputs"));
    const Value& input = spec.values[own.input];
    const Shape& shape = spec.values[spec.outputs[own.output].value].shape;
    const std::string complaint =
        str("output ", quote(entry.value.text()), " must have the dtype and the shape of input ", quote(entry.name));
    if (input.shape.size() != shape.size() || inputs[own.input].dtype != outputs[own.output].dtype)
      entry.value.fail(complaint);
    for (const auto& [old, next] : llvm::zip(input.shape, shape))
      scope.require_equal(old, next, entry.value, complaint);
    spec.states.push_back(own);
  }
}

}  // namespace

Spec read_spec(std::string text, const std::string& origin) {
  // yaml-cpp counts columns from after a byte order mark.
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  const Source source{std::move(text), origin};
  const std::shared_ptr<const YamlNode> tree = parse_yaml(source);
  const Item root(source, *tree, tree->place, "a spec");
  const std::vector<Entry> entries = root.entries();
  // The version comes first: a newer format may have keys that this one does not know.
  for (const Entry& entry : entries) {
    if (normalised(entry.name) == "version" && entry.value.integer(1, kMaxAxis) > kFormatVersion) {
      entry.value.fail(str("this upfuse reads format version ", kFormatVersion, "; a newer one is needed"));
    }
  }
  const Fields top(root, "a spec", entries, names_of(top_level_keys()));
  Spec spec;
  spec.name = llvm::sys::path::stem(origin).str();
  Scope scope(spec);
  read_settings(top, spec);
  read_inputs(top, scope);
  if (const auto conditions = top.find("conditions")) read_conditions(*conditions, scope);
  if (const auto params = top.find("params")) read_params(*params, scope);

  const Item ops = top.require("ops");
  const std::vector<Item> items = ops.list();
  if (items.empty()) ops.fail("ops must hold at least one op");
  for (const Item& item : items) read_op(item, scope);

  if (const auto outputs = top.find("outputs")) {
    read_outputs(*outputs, scope);
  } else {
    spec.outputs.push_back({"output", spec.ops.back().result});
  }
  if (const auto dtypes = top.find("dtypes")) read_dtypes(*dtypes, spec);
  spec.has_closed_state = top.flag("closed_state", false);
  if (const auto state = top.find("state")) read_state(*state, scope);
  return spec;
}

Spec with_ops(Spec spec, std::string text) {
  const Source source{std::move(text), spec.name};
  const std::shared_ptr<const YamlNode> tree = parse_yaml(source);
  const Item root(source, *tree, tree->place, "a spec");
  Scope scope(spec);
  for (const Item& item : Fields(root, "a spec", root.entries(), {"ops"}).require("ops").list()) read_op(item, scope);
  return spec;
}

}  // namespace upfuse::ir
