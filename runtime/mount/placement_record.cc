// A placement as a journal keeps it. A block is its offset and its size.
#include <charconv>

#include "runtime/mount/placement.hpp"

namespace weir {
namespace {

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
  Numbers(const Value* list, uint32_t end, bool& is_sound) : end_{end}, is_sound_{is_sound} {
    if (list != nullptr) rest_ = list->items;
  }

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

Value Placement::record() const {
  Value record = Value::map({{"end", Value::list({arena_.end()})}});
  Value& free = record.add("free", Value::list());
  for (const Block block : arena_.free_blocks()) append(free, block);
  Value& channels = record.add("channels", Value::list());
  append(channels, made_channels_);
  append(channels, counters_);
  Value& modules = record.add("modules", Value::map());
  for (const auto& [key, place] : modules_) {
    Value& numbers = modules.add(key, Value::list({place.channel_stride}));
    append(numbers, place.shared);
    append(numbers, place.chunks);
  }
  return record;
}

Result<Placement> Placement::from_record(const Value& record) {
  const Value* modules = record.find("modules");
  bool is_sound = modules != nullptr;
  const uint32_t end = Numbers{record.find("end"), 0, is_sound}.number();
  Placement placement;
  placement.arena_.skip_to(end);
  for (Numbers free{record.find("free"), end, is_sound}; free.has_more();) placement.arena_.release(free.block());
  Numbers channels{record.find("channels"), end, is_sound};
  placement.made_channels_ = channels.block();
  placement.counters_ = channels.chunks();
  for (size_t index = 0; is_sound && index < modules->items.size(); ++index) {
    Numbers numbers{&modules->items[index], end, is_sound};
    ModulePlace& place = placement.modules_[modules->items[index].key];
    place.channel_stride = numbers.number();
    place.shared = numbers.block();
    place.chunks = numbers.chunks();
  }
  if (!is_sound) return fail("it is damaged");
  return placement;
}

}  // namespace weir
