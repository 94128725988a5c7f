// The key-value functions of <weir/store.h>.
#include <fmt/core.h>
#include <weir/store.h>

#include <climits>
#include <weir/key_value.hpp>
#include <weir/text.hpp>

#include "client/handles.hpp"

namespace {

using namespace weir;
using native::guarded;
using native::refuse;

static_assert(WEIR_LONGEST_KEY == kv::longest_key && WEIR_LARGEST_VALUE == kv::largest_value &&
              WEIR_LARGEST_BATCH == kv::largest_batch && WEIR_DURABLE == kv::flag::durable);

constexpr size_t listing_size = (32_KiB).count;
/// Room for more than this is asked of the runtime only for a value that needs it.
constexpr size_t modest_room = (1_MiB).count;

struct Exchange {
  /// For the message of an error.
  const char* verb;
  Op op;
  std::string_view key{};
  /// The value of a put, or else room for the answer.
  std::span<std::byte> data{};
  uint64_t offset = 0;
  uint32_t flags = 0;
  std::string_view after{};
};

int64_t exchange(weir_stack* stack, const Exchange& given) {
  Request request{.op = given.op,
                  .size = {given.data.size()},
                  .path = given.key,
                  .offset = given.offset,
                  .data = given.data,
                  .argument = stack->snapshot,
                  .target = given.after,
                  .flags = given.flags | (stack->snapshot != 0 ? kv::flag::in_snapshot : 0)};
  native::BlockingCall call{*stack->stack};
  const int64_t result = call.carry_out(request);
  if (result != -ESTALE || stack->snapshot == 0) return call.explain(result, given.verb, given.key);
  return refuse(ESTALE, fmt::format("{} has dropped the snapshot: writers needed its room, the store was restarted, or "
                                    "it was not read for an hour",
                                    in_quotes(stack->stack->source()->facts.mount)));
}

std::span<std::byte> bytes_of(const void* bytes, size_t size) {
  return {static_cast<std::byte*>(const_cast<void*>(bytes)), size};
}
std::string_view text_of(const void* bytes, size_t size) { return {static_cast<const char*>(bytes), size}; }
const void* unless_empty(const void* bytes, size_t size) { return size > 0 ? bytes : ""; }

int check_stack(const weir_stack* stack, unsigned flags = 0) {
  const std::string& mount = stack->stack->source()->facts.mount;
  if (!mount.starts_with("kv::")) return refuse(EINVAL, fmt::format("{} is not a key-value stack", in_quotes(mount)));
  return (flags & ~WEIR_DURABLE) == 0 ? 0 : refuse(EINVAL, "the only flag is WEIR_DURABLE");
}

int check_sizes(size_t key_size, size_t value_size) {
  if (key_size == 0 || key_size > kv::longest_key) {
    return refuse(key_size == 0 ? EINVAL : ENAMETOOLONG,
                  fmt::format("a key has from 1 to 1024 bytes, not {}", key_size));
  }
  if (value_size <= kv::largest_value) return 0;
  return refuse(EFBIG, fmt::format("a value has at most 64 MiB, and this one has {} bytes", value_size));
}

template <class Call>
int64_t with_key(weir_stack* stack, const void* key, size_t key_size, size_t value_size, unsigned flags, Call call) {
  const auto checked = [&]() -> int64_t {
    int error = check_stack(stack, flags);
    if (error == 0) error = check_sizes(key_size, value_size);
    return error != 0 ? error : call(text_of(key, key_size));
  };
  return guarded(checked, stack, unless_empty(key, key_size));
}

int status_of(int64_t result) { return static_cast<int>(std::min<int64_t>(result, 0)); }

std::vector<kv::Change> changes_of(std::span<const weir_kv_change> given) {
  std::vector<kv::Change> changes;
  changes.reserve(given.size());
  for (const auto& [key, key_size, value, value_size] : given) {
    changes.push_back({value != nullptr ? kv::Change::Action::put : kv::Change::Action::erase, text_of(key, key_size),
                       bytes_of(value, value != nullptr ? value_size : 0)});
  }
  return changes;
}

int apply(weir_stack* stack, std::span<const weir_kv_change> changes, unsigned flags) {
  if (const int error = check_stack(stack, flags); error != 0) return error;
  if (stack->snapshot != 0) return refuse(EROFS, "a snapshot cannot be changed");
  size_t size = 0;
  for (const weir_kv_change& change : changes) {
    const size_t value_size = change.value != nullptr ? change.value_size : 0;
    if (const int error = check_sizes(change.key != nullptr ? change.key_size : 0, value_size); error != 0)
      return error;
    size += sizeof(kv::EncodedChange) + change.key_size + value_size;
    if (size > kv::largest_batch) return refuse(EFBIG, "a batch has at most 128 MiB");
  }
  const auto encode = [&](std::byte* at) {
    for (const weir_kv_change& change : changes) {
      const kv::EncodedChange head{static_cast<uint32_t>(change.value != nullptr ? change.value_size : 0),
                                   static_cast<uint16_t>(change.key_size), change.value == nullptr};
      at = std::copy_n(reinterpret_cast<const std::byte*>(&head), sizeof head, at);
      at = std::copy_n(static_cast<const std::byte*>(change.key), head.key_size, at);
      at = std::copy_n(static_cast<const std::byte*>(change.value), head.value_size, at);
    }
  };
  native::BlockingCall call{*stack->stack};
  flags |= kv::flag::batch;
  int64_t result = 0;
  if (stack->stack->source()->has_port()) {
    const std::vector<kv::Change> decoded = changes_of(changes);
    Request request{.op = Op::write, .size = {size}, .flags = flags, .changes = decoded};
    result = call.carry_out(request);
  } else {
    result = call.exchange_data({.size = size, .flags = flags, .op = Op::write}, size, {}, {}, encode,
                                [](const std::byte* /*data*/, int64_t /*result*/) {});
  }
  return status_of(call.explain(result, "apply a batch", {}));
}

/// For a value that the shared cache does not have.
int64_t request_value(weir_stack* stack, std::string_view key, std::span<std::byte> data, uint64_t offset) {
  for (size_t room = std::min(data.size(), modest_room);;) {
    const int64_t moved = exchange(stack, {"get", Op::read, key, data.first(room), offset});
    if (moved >= 0) stack->stack->cached_values().attach();
    if (moved < static_cast<int64_t>(room) || room == data.size()) return moved;
    const int64_t whole = weir_kv_size(stack, key.data(), key.size());
    if (whole < 0 || static_cast<uint64_t>(whole) == offset + room) return std::min(whole, moved);
    room = std::min(data.size(), static_cast<size_t>(whole));
  }
}

int list(weir_stack* stack, std::string_view prefix, std::string after, weir_visit visit, void* argument) {
  if (const int error = check_stack(stack); error != 0) return error;
  if (std::max(prefix.size(), after.size()) > kv::longest_key)
    return check_sizes(std::max(prefix.size(), after.size()), 0);
  for (const kv::Buffer room{listing_size};;) {
    const int64_t size = exchange(stack, {"list", Op::readdir, prefix, room.bytes(), 0, 0, after});
    if (size <= 0) return status_of(size);
    std::span<const std::byte> page = room.bytes().first(std::min(static_cast<size_t>(size), listing_size));
    for (std::string_view key = kv::take_key(page); !key.empty(); key = kv::take_key(page)) {
      if (visit(argument, key.data(), key.size()) != 0) return 0;
      if (page.empty()) after = key;
    }
  }
}

}  // namespace

int weir_kv_put(weir_stack* stack, const void* key, size_t key_size, const void* value, size_t size, unsigned flags) {
  return status_of(with_key(stack, key, key_size, size, flags, [&](std::string_view text) -> int64_t {
    if (value == nullptr && size > 0) return refuse(EINVAL, "an argument is NULL");
    return exchange(stack, {"put", Op::write, text, bytes_of(value, size), 0, flags});
  }));
}

int64_t weir_kv_get(weir_stack* stack, const void* key, size_t key_size, void* data, size_t size, uint64_t offset) {
  return with_key(stack, key, key_size, 0, 0, [&](std::string_view text) -> int64_t {
    if (data == nullptr && size > 0) return refuse(EINVAL, "an argument is NULL");
    const std::span room = bytes_of(data, std::min<size_t>(size, SSIZE_MAX));
    const std::optional<size_t> copied =
        stack->snapshot == 0 ? stack->stack->cached_values().read(text, offset, room) : std::nullopt;
    return copied ? static_cast<int64_t>(*copied) : request_value(stack, text, room, offset);
  });
}

int64_t weir_kv_size(weir_stack* stack, const void* key, size_t key_size) {
  return with_key(stack, key, key_size, 0, 0, [&](std::string_view text) {
    const std::optional<size_t> size =
        stack->snapshot == 0 ? stack->stack->cached_values().size_of(text) : std::nullopt;
    if (size) return static_cast<int64_t>(*size);
    const int64_t result = exchange(stack, {"get", Op::stat, text});
    if (result >= 0) stack->stack->cached_values().attach();
    return result;
  });
}

int weir_kv_delete(weir_stack* stack, const void* key, size_t key_size, unsigned flags) {
  return status_of(with_key(stack, key, key_size, 0, flags, [&](std::string_view text) {
    return exchange(stack, {"delete", Op::unlink, text, {}, 0, flags});
  }));
}

int weir_kv_apply(weir_stack* stack, const weir_kv_change* changes, size_t count, unsigned flags) {
  return guarded([&] { return apply(stack, {changes, count}, flags); }, stack, unless_empty(changes, count));
}

int weir_kv_list(weir_stack* stack, const void* prefix, size_t prefix_size, const void* after, size_t after_size,
                 weir_visit visit, void* argument) {
  const auto call = [&] {
    return list(stack, text_of(prefix, prefix_size), std::string{text_of(after, after_size)}, visit, argument);
  };
  return guarded(call, stack, visit, unless_empty(prefix, prefix_size), unless_empty(after, after_size));
}

int weir_kv_usage(weir_stack* stack, weir_kv_space* space) {
  const auto call = [&] {
    if (const int error = check_stack(stack); error != 0) return error;
    kv::Usage usage;
    const int error = status_of(exchange(stack, {"measure the store", Op::statfs, {}, bytes_of(&usage, sizeof usage)}));
    if (error == 0) *space = {usage.capacity, usage.used, usage.keys, usage.index_memory};
    return error;
  };
  return guarded(call, stack, space);
}

int weir_kv_snapshot(weir_stack* stack, weir_stack** snapshot) {
  const auto call = [&] {
    *snapshot = nullptr;
    if (const int error = check_stack(stack); error != 0) return error;
    if (stack->snapshot != 0) return refuse(EINVAL, "that is a snapshot already");
    kv::SnapshotUsage usage;
    const int error = status_of(exchange(
        stack, {"take a snapshot", Op::statfs, {}, bytes_of(&usage, sizeof usage), 0, kv::flag::begins_snapshot}));
    if (error == -EOPNOTSUPP || (error == 0 && usage.snapshot == 0)) {
      return refuse(EOPNOTSUPP, fmt::format("{} has no snapshots", in_quotes(stack->stack->source()->facts.mount)));
    }
    if (error == 0) *snapshot = new weir_stack{stack->stack, usage.snapshot, native::fork_count()};
    return error;
  };
  return guarded(call, stack, snapshot);
}

void native::end_snapshot(weir_stack& snapshot) noexcept {
  if (snapshot.forks != fork_count()) return;
  Request request{.op = Op::statfs, .argument = snapshot.snapshot, .flags = kv::flag::ends_snapshot};
  guarded([&] { return BlockingCall{*snapshot.stack}.carry_out(request); });
}
