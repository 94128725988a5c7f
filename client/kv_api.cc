// The key-value functions of <weir/store.h>.
#include <fmt/core.h>
#include <weir/store.h>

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

constexpr auto send_nothing = [](std::byte* /*data*/) {};
constexpr auto take_nothing = [](const std::byte* /*data*/, int64_t /*result*/) {};

struct Exchange {
  /// For the message of an error.
  const char* verb;
  Description description;
  std::string_view key{};
  std::string_view after{};
};

int64_t exchange(weir_stack* stack, const Exchange& request, FunctionRef<void(std::byte*)> send = send_nothing,
                 FunctionRef<void(const std::byte*, int64_t)> take = take_nothing) {
  native::BlockingCall call{*stack->stack};
  return call.explain(
      call.exchange_data(request.description, request.description.size, request.key, request.after, send, take),
      request.verb, request.key);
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

int apply(weir_stack* stack, std::span<const weir_kv_change> changes, unsigned flags) {
  if (const int error = check_stack(stack, flags); error != 0) return error;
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
  return status_of(
      exchange(stack, {"apply a batch", {.size = size, .flags = flags | kv::flag::batch, .op = Op::write}}, encode));
}

int list(weir_stack* stack, std::string_view prefix, std::string after, weir_visit visit, void* argument) {
  if (const int error = check_stack(stack); error != 0) return error;
  if (std::max(prefix.size(), after.size()) > kv::longest_key)
    return check_sizes(std::max(prefix.size(), after.size()), 0);
  // A copy, so that `visit` may use the stack.
  for (std::vector<std::byte> copy;;) {
    const auto take = [&](const std::byte* data, int64_t size) {
      copy.assign(data, data + std::clamp<int64_t>(size, 0, listing_size));
    };
    const int64_t size =
        exchange(stack, {"list", {.size = listing_size, .op = Op::readdir}, prefix, after}, send_nothing, take);
    if (size <= 0) return status_of(size);
    std::span<const std::byte> page = copy;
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
    const auto send = [&](std::byte* data) { std::copy_n(static_cast<const std::byte*>(value), size, data); };
    return exchange(stack, {"put", {.size = size, .flags = flags, .op = Op::write}, text}, send);
  }));
}

int64_t weir_kv_get(weir_stack* stack, const void* key, size_t key_size, void* data, size_t size, uint64_t offset) {
  return with_key(stack, key, key_size, 0, 0, [&](std::string_view text) -> int64_t {
    if (data == nullptr && size > 0) return refuse(EINVAL, "an argument is NULL");
    for (size_t room = std::min(size, modest_room);;) {
      const auto take = [&](const std::byte* value, int64_t moved) {
        std::copy_n(value, std::clamp<int64_t>(moved, 0, static_cast<int64_t>(room)), static_cast<std::byte*>(data));
      };
      const int64_t moved = exchange(stack, {"get", {.offset = offset, .size = room}, text}, send_nothing, take);
      if (moved < static_cast<int64_t>(room) || room == size) return moved;
      const int64_t whole = weir_kv_size(stack, key, key_size);
      if (whole < 0 || static_cast<uint64_t>(whole) == offset + room) return std::min(whole, moved);
      room = std::min(size, static_cast<size_t>(whole));
    }
  });
}

int64_t weir_kv_size(weir_stack* stack, const void* key, size_t key_size) {
  return with_key(stack, key, key_size, 0, 0, [&](std::string_view text) {
    return exchange(stack, {"get", {.op = Op::stat}, text});
  });
}

int weir_kv_delete(weir_stack* stack, const void* key, size_t key_size, unsigned flags) {
  return status_of(with_key(stack, key, key_size, 0, flags, [&](std::string_view text) {
    return exchange(stack, {"delete", {.flags = flags, .op = Op::unlink}, text});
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
    const auto take = [&](const std::byte* data, int64_t /*result*/) {
      kv::Usage usage;
      std::memcpy(&usage, data, sizeof usage);
      *space = {usage.capacity, usage.used, usage.keys, usage.index_memory};
    };
    return status_of(
        exchange(stack, {"measure the store", {.size = sizeof(kv::Usage), .op = Op::statfs}}, send_nothing, take));
  };
  return guarded(call, stack, space);
}
