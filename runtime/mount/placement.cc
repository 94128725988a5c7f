#include "runtime/mount/placement.hpp"

#include <charconv>
#include <cstring>
#include <weir/hash.hpp>

#include "base/fields.hpp"
#include "base/messages.hpp"
#include "runtime/mount/tick_scale.hpp"
#include "runtime/plan/library.hpp"

namespace weir {
namespace {

constexpr uint32_t round_up(size_t size, uint32_t unit) {
  return static_cast<uint32_t>((size + unit - 1) / unit * unit);
}

uint32_t append(std::vector<std::byte>& shape, std::span<const std::byte> bytes) {
  const uint32_t offset = round_up(shape.size(), alignof(std::max_align_t));
  shape.resize(offset);
  shape.insert(shape.end(), bytes.begin(), bytes.end());
  return offset;
}

uint32_t append_table(std::vector<std::byte>& shape, const std::map<uint32_t, Block>& chunks) {
  std::vector<uint32_t> table(chunks.empty() ? 0 : chunks.rbegin()->first + 1);
  for (const auto& [number, block] : chunks) table[number] = block.offset;
  return append(shape, std::as_bytes(std::span{table}));
}

// In a journal, a block is two numbers: its offset and its size.
void append(Value& numbers, Block block) { numbers.items.insert(numbers.items.end(), {block.offset, block.size}); }

void append(Value& numbers, const std::map<uint32_t, Block>& chunks) {
  numbers.items.emplace_back(chunks.size());
  for (const auto& [number, block] : chunks) {
    numbers.items.emplace_back(number);
    append(numbers, block);
  }
}

class Numbers {
 public:
  Numbers(const Value& list, uint32_t end, bool& is_sound) : rest_{list.items}, end_{end}, is_sound_{is_sound} {}

  [[nodiscard]] bool has_more() const { return !rest_.empty(); }

  uint32_t number() {
    uint32_t result = 0;
    const std::string_view text = has_more() ? std::string_view{rest_.front().text} : "none";
    is_sound_ = is_sound_ && std::from_chars(text.begin(), text.end(), result).ec == std::errc{};
    rest_ = rest_.subspan(has_more() ? 1 : 0);
    return result;
  }

  Block block() {
    const Block result{number(), number()};
    is_sound_ = is_sound_ && result.offset <= end_ && result.size <= end_ - result.offset;
    return result;
  }

  std::map<uint32_t, Block> chunks() {
    std::map<uint32_t, Block> result;
    for (uint32_t count = number(); count > 0 && is_sound_; --count) {
      const uint32_t chunk = number();
      is_sound_ = is_sound_ && chunk < (first_made_channel + max_made_channels) / channels_per_chunk;
      result[chunk] = block();
    }
    return result;
  }

 private:
  std::span<const Value> rest_;
  uint32_t end_;
  bool& is_sound_;
};

}  // namespace

std::string Placement::key_of(const PlannedModule& module) {
  const ModuleType& type = *module.type;
  return fmt::format("{} {} {} {}", type.hooks.name, module.shared_size, type.channel_size, module.id);
}

std::string Placement::fallback_key_of(const Plan& plan, size_t index) {
  const PlannedModule& own = plan.fallback->modules[index];
  const bool has_no_options_in_state = !follows_overlay(own) || own.type->reports_unmatched;
  const std::string key = key_of(plan.modules[index]);
  return has_no_options_in_state ? key : fmt::format("fallback/{} {}", own.shared_size, key);
}

void Placement::fit(const Plan& plan) {
  const auto make_room = [&](ChannelId channel) {
    Block& chunk = counters_[static_cast<uint32_t>(channel) / channels_per_chunk];
    if (chunk.size == 0) chunk = arena_.allocate(counters_stride(channel) * channels_per_chunk);
  };
  for (const auto& [name, channel] : plan.channels) make_room(channel);
  if (plan.fallback) {
    for (const auto& [name, channel] : plan.fallback->channels) make_room(channel);
  }
  if (plan.makes_channels_on_demand && made_channels_.size == 0) {
    made_channels_ = arena_.allocate(max_made_channels * sizeof(MadeChannel));
    for (uint32_t index = 0; index < max_made_channels; ++index) make_room(ChannelId{first_made_channel + index});
  }

  std::map<std::string, ModulePlace> leaving = std::exchange(modules_, {});
  const auto place_module = [&](const std::string& key, uint32_t shared_size, const ModuleType& type) {
    modules_.insert(leaving.extract(key));
    if (!modules_.contains(key)) modules_[key] = {arena_.allocate(shared_size), round_up(type.channel_size, 64), {}};
    ModulePlace& place = modules_[key];
    for (const auto& [number, counters] : counters_) {
      if (place.channel_stride == 0 || place.chunks.contains(number)) continue;
      place.chunks[number] = arena_.allocate(place.channel_stride * channels_per_chunk);
    }
  };
  for (const PlannedModule& module : plan.modules) place_module(key_of(module), module.shared_size, *module.type);
  for (size_t index = 0; plan.fallback && index < plan.modules.size(); ++index) {
    const PlannedModule& own = plan.fallback->modules[index];
    // The shape has one size for both.
    place_module(fallback_key_of(plan, index), std::max(own.shared_size, plan.modules[index].shared_size), *own.type);
  }
  for (const auto& [key, place] : leaving) {
    arena_.release(place.shared);
    for (const auto& [number, chunk] : place.chunks) arena_.release(chunk);
  }
}

void Placement::fit_usage_table() {
  if (usage_table_.size == 0) usage_table_ = arena_.allocate(CallerUsage::table_size * sizeof(CallerUsage));
}

Result<std::vector<std::byte>> Placement::shape_of(const Plan& plan) const {
  std::vector<std::byte> bytes(sizeof(Shape) + sizeof(ShapeExtension));
  Shape shape;
  ShapeExtension extension;
  // The padding is zeroed too, so that equal shapes have equal bytes.
  std::memset(static_cast<void*>(&shape), 0, sizeof shape);
  std::memset(static_cast<void*>(&extension), 0, sizeof extension);
  extension.needs = plan.needs;
  extension.usage_offset = usage_table_.offset;
  extension.has_queues = plan.has_engine;
  extension.only_observes = plan.execution == Execution::in_caller && plan.modules.size() == 2 &&
                            plan.modules[0].type->only_observes && inline_code_of(*plan.modules[1].type).empty();
  if (includes(plan.needs, Needs::durations)) extension.ticks = tick_scale();
  shape.header.magic = segment_magic;
  shape.header.version = layout_version;
  shape.kind = plan.mount.kind;
  shape.reads_thread = plan.reads_thread;
  shape.is_queued = plan.execution == Execution::queued;
  shape.holds_files = plan.holds_files;
  shape.is_behind_vfs = !plan.backing.empty();
  shape.reads_data = plan.reads_data;
  shape.path = {append(bytes, std::as_bytes(std::span{plan.resolved_path})),
                static_cast<uint32_t>(plan.resolved_path.size())};
  shape.counters_table_offset = append_table(bytes, counters_);
  shape.made_channels_offset = made_channels_.offset;

  uint32_t scratch_used = 0;
  for (const PlannedModule& module : plan.modules) {
    const ModulePlace& place = modules_.at(key_of(module));
    ShapeExtension::Module& more = extension.modules.at(shape.module_count);
    more.needs = module.type->needs;
    more.shared_size = module.shared_size;
    if (const std::string_view code = inline_code_of(*module.type); !shape.is_queued && !code.empty()) {
      more.code = {append(bytes, std::as_bytes(std::span{code})), static_cast<uint32_t>(code.size())};
      more.code_hash = mix(0, code);
    }
    ShapeModule& entry = shape.modules.at(shape.module_count++);
    std::string_view{module.type->hooks.name}.copy(entry.type.data(), entry.type.size() - 1);
    if (module.type->only_observes) more.type = std::exchange(entry.type, {"noop"});
    if (!shape.is_queued) entry.object_offset = append(bytes, module.instance->object());
    shape.has_limits = shape.has_limits || module.type->hooks.role == Role::limits;
    entry.data_offset = append(bytes, module.data);
    entry.chunk_table_offset = append_table(bytes, place.chunks);
    entry.shared_offset = place.shared.offset;
    entry.channel_stride = place.channel_stride;
    entry.scratch_offset = static_cast<uint16_t>(scratch_used);
    entry.next = module.next;
    scratch_used += round_up(module.type->scratch_size, 8);
  }
  if (scratch_used > scratch_bytes) {
    return fail(Fault::bad_input, "the modules need {} bytes in each request, and there are {}; use fewer",
                scratch_used, scratch_bytes);
  }
  if (plan.fallback) {
    extension.fallback = append_fallback(bytes, shape, plan);
    extension.fallback_needs = plan.fallback->needs;
  }
  std::memcpy(bytes.data(), &shape, sizeof shape);
  std::memcpy(bytes.data() + sizeof shape, &extension, sizeof extension);
  return bytes;
}

Slice<ShapeModule> Placement::append_fallback(std::vector<std::byte>& bytes, const Shape& shape,
                                              const Plan& plan) const {
  std::array<ShapeModule, max_modules> entries = shape.modules;
  for (size_t index = 0; index < shape.module_count; ++index) {
    const PlannedModule& own = plan.fallback->modules[index];
    if (!follows_overlay(own)) continue;
    const ModulePlace& place = modules_.at(fallback_key_of(plan, index));
    ShapeModule& entry = entries.at(index);
    entry.object_offset = append(bytes, own.instance->object());
    entry.data_offset = append(bytes, own.data);
    entry.chunk_table_offset = append_table(bytes, place.chunks);
    entry.shared_offset = place.shared.offset;
    entry.next = own.next;
  }
  return {append(bytes, std::as_bytes(std::span{entries}.first(shape.module_count))), shape.module_count};
}

std::vector<Block> Placement::blocks_of(ChannelId channel) const {
  const auto index = static_cast<uint32_t>(channel);
  const auto within = [&](const Chunks& chunks, uint32_t stride) {
    return Block{chunks.at(index / channels_per_chunk).offset + index % channels_per_chunk * stride, stride};
  };
  std::vector<Block> blocks{within(counters_, counters_stride(channel))};
  for (const auto& [key, place] : modules_) {
    if (place.channel_stride != 0) blocks.push_back(within(place.chunks, place.channel_stride));
  }
  return blocks;
}

Value Placement::record() const {
  Value record = Value::map({{"end", Value::list({arena_.end()})}});
  Value& free = record.add("free", Value::list());
  for (const auto& [size, offsets] : arena_.free_blocks()) {
    for (const uint32_t offset : offsets) append(free, Block{offset, size});
  }
  Value& channels = record.add("channels", Value::list());
  append(channels, made_channels_);
  append(channels, counters_);
  append(record.add("usage", Value::list()), usage_table_);
  Value& modules = record.add("modules", Value::map());
  for (const auto& [key, place] : modules_) {
    Value& numbers = modules.add(key, Value::list({place.channel_stride}));
    append(numbers, place.shared);
    append(numbers, place.chunks);
  }
  return record;
}

Result<Placement> Placement::from_record(const Value& record) {
  bool is_sound = record.find("modules") != nullptr;
  const uint32_t end = Numbers{field_of(record, "end"), 0, is_sound}.number();
  Placement placement;
  placement.arena_.skip_to(end);
  for (Numbers free{field_of(record, "free"), end, is_sound}; free.has_more();) placement.arena_.release(free.block());
  Numbers channels{field_of(record, "channels"), end, is_sound};
  placement.made_channels_ = channels.block();
  placement.counters_ = channels.chunks();
  // An earlier version's journal has none.
  if (Numbers usage{field_of(record, "usage"), end, is_sound}; usage.has_more()) placement.usage_table_ = usage.block();
  const uint32_t usage_size = placement.usage_table_.size;
  is_sound = is_sound && (usage_size == 0 || usage_size == CallerUsage::table_size * sizeof(CallerUsage));
  for (const Value& module : field_of(record, "modules").items) {
    Numbers numbers{module, end, is_sound};
    ModulePlace& place = placement.modules_[module.key];
    place.channel_stride = numbers.number();
    place.shared = numbers.block();
    place.chunks = numbers.chunks();
  }
  if (!is_sound) return fail("it is damaged");
  return placement;
}

}  // namespace weir
