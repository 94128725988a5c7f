// What the requests of the kind `key_value` mean. A request's `path` is its key.
//
//   read     up to `size` bytes of the value, from `offset`; the result is how many
//   stat     the result is the value's size
//   write    `data` is the value; or, with the flag `batch`, an encoded batch; or `changes` is the batch
//   unlink   removes the key
//   readdir  fills `data` with the keys that begin with `path` and come after `target`, in order; no keys at the end
//   sync     makes all completed writes durable
//   statfs   fills `data` with a Usage; with a flag, it also begins or ends a snapshot
//
// With the flag `in_snapshot`, a read, a stat or a readdir sees the store as it was when the snapshot `argument` began,
// or fails with ESTALE if the store has dropped that snapshot. A module that keeps values must forward such a request.
#pragma once

#include <algorithm>
#include <cstring>
#include <memory>
#include <string>
#include <vector>
#include <weir/task.hpp>

namespace weir::kv {

inline constexpr size_t longest_key = 1024;
inline constexpr size_t largest_value = (64_MiB).count;
/// The size of the batch once encoded.
inline constexpr size_t largest_batch = (128_MiB).count;

namespace flag {
/// For a write or an unlink: the request completes only once the change would survive a power failure.
inline constexpr uint32_t durable = 1;
inline constexpr uint32_t batch = 2;
/// For a statfs; see SnapshotUsage. `argument` is the snapshot that is to end.
inline constexpr uint32_t begins_snapshot = 1U << 16U;
inline constexpr uint32_t ends_snapshot = 1U << 17U;
/// For a read, a stat or a readdir.
inline constexpr uint32_t in_snapshot = 1U << 18U;
}  // namespace flag

/// Explains an errno from a store, in words that follow the name of the key or file: "it is damaged: ...".
const char* describe_error(int error_number);
/// The released name of `describe_error`.
inline const char* complaint_of(int error_number) { return describe_error(error_number); }

/// These numbers are part of the stored format. A third-party module uses a number from 8 to 15.
enum class Transform : uint8_t { none, compress, encrypt, checksum };

/// The transforms that a value was written with, up to four, the latest in the lowest bits.
struct Form {
  uint16_t code = 0;

  [[nodiscard]] bool is_plain() const { return code == 0; }
  [[nodiscard]] bool is_full() const { return code > 0xfff; }
  [[nodiscard]] Transform outermost() const { return static_cast<Transform>(code & 15U); }
  [[nodiscard]] Form within(Transform transform) const {
    return {static_cast<uint16_t>(code << 4U | uint8_t(transform))};
  }
  [[nodiscard]] Form inner() const { return {static_cast<uint16_t>(code >> 4U)}; }
};

/// An owned byte array that starts uninitialized.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(size_t size) : memory_{std::make_unique_for_overwrite<std::byte[]>(size)}, size_{size} {}
  explicit Buffer(std::span<const std::byte> bytes) : Buffer{bytes.size()} {
    std::copy_n(bytes.data(), bytes.size(), data());
  }

  [[nodiscard]] std::byte* data() const { return memory_.get(); }
  [[nodiscard]] size_t size() const { return size_; }
  [[nodiscard]] std::span<std::byte> bytes() const { return {data(), size_}; }
  void shorten_to(size_t size) { size_ = size; }

 private:
  std::unique_ptr<std::byte[]> memory_;
  size_t size_ = 0;
};

/// One step of a batch. A batch is applied in order, and atomically.
struct Change {
  enum class Action : uint8_t {
    put,
    erase,
    /// Erases `key`, and every later key with the same first `prefix_size` bytes.
    erase_onward,
  };

  Action action = Action::put;
  std::string_view key{};
  std::span<const std::byte> value{};
  Form form{};
  uint16_t prefix_size = 0;
};

/// A module that needs values as they are stored attaches this to a read or a stat. A value that is transformed, or has
/// at most `whole_up_to` bytes, is then returned here whole, and the request's `data` is not written.
struct Fetched {
  int64_t whole_up_to = -1;
  bool is_filled = false;
  Buffer value{};
  Form form{};
};

struct Usage {
  uint64_t capacity = 0;
  uint64_t used = 0;
  uint64_t keys = 0;
  uint64_t index_memory = 0;
  /// What recovery found: flipped bits that it repaired, and unreadable stretches of the log that it skipped.
  uint64_t repaired_bits = 0;
  uint64_t lost_stretches = 0;
  /// Unique among the stores that are open in this process.
  uint64_t identity = 0;
};

/// What a statfs with the flag `begins_snapshot` fills `data` with. A store that has no snapshots fills in only
/// `usage`.
struct SnapshotUsage {
  Usage usage{};
  uint64_t snapshot = 0;
};

/// In an encoded batch, this comes before each key and its value.
struct EncodedChange {
  uint32_t value_size;
  uint16_t key_size;
  uint16_t is_erase;
};

/// The changes of a write or an unlink, in any of the forms listed above. Keys are copied out of client memory.
class Changes {
 public:
  explicit Changes(const Request& request);
  Changes(const Changes&) = delete;

  /// 0, or the negated errno for a request that is malformed or over a limit.
  [[nodiscard]] int error() const { return error_; }
  [[nodiscard]] std::span<const Change> all() const { return all_; }

 private:
  int decode(std::span<const std::byte> encoded);

  Change only_;
  std::vector<Change> decoded_;
  std::string keys_;
  std::span<const Change> all_;
  int error_ = 0;
};

/// 0, or a negated errno.
int check_key(std::string_view key);

/// Whether the value must be returned in the request's `fetched` rather than in its `data`.
inline bool wants_whole(const Request& request, size_t size, Form form) {
  return request.fetched != nullptr && (!form.is_plain() || static_cast<int64_t>(size) <= request.fetched->whole_up_to);
}

/// The negated errno for reading a transformed value that no module of the stack has decoded.
int error_of(Form form);

/// Answers a read or a stat from the whole value, and returns the request's result.
int64_t deliver(const Request& request, std::span<const std::byte> value, Form form);

/// Appends a key to a page of a listing. False if there is no room.
bool add_to_page(std::span<std::byte> page, size_t& filled, std::string_view key);

/// Removes and returns the first key of a page. Returns an empty key at the end of the page.
inline std::string_view take_key(std::span<const std::byte>& page) {
  uint16_t size = 0;
  if (page.size() < sizeof size) return {};
  std::memcpy(&size, page.data(), sizeof size);
  if (size > page.size() - sizeof size) return {};
  const std::string_view key{reinterpret_cast<const char*>(page.data()) + sizeof size, size};
  page = page.subspan(sizeof size + size);
  return key;
}

/// The base class of modules that transform values, such as `compress`. Large values are processed outside the stack's
/// turn, so `encode` and `decode` may run on several threads at once.
class Transformer {
 public:
  /// Call this from `submit`. It refuses unknown operations, so that no operation can bypass the transform.
  Verdict pass(Executor& executor, Request& request);

 protected:
  explicit Transformer(Transform transform) : transform_{transform} {}
  ~Transformer() = default;

  /// Returns false to store the value unchanged.
  virtual bool encode(std::string_view key, std::span<const std::byte> value, Buffer& encoded) const = 0;
  /// 0, or a negated errno.
  virtual int decode(std::string_view key, Buffer& value) const = 0;
  /// Whether a read may return a value that was stored without this transform.
  [[nodiscard]] virtual bool trusts_others() const { return true; }

 private:
  Task<int64_t> write(Executor& executor, Request& request) const;
  Task<int64_t> read(Executor& executor, Request& request) const;

  Transform transform_;
};

}  // namespace weir::kv
