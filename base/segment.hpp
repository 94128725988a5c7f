// A file of shared memory in a runtime's directory.
#pragma once

#include <filesystem>
#include <memory>
#include <weir/result.hpp>

#include "base/descriptor.hpp"

namespace weir {

class Segment {
 public:
  /// Makes a zeroed segment, for its owner alone, that takes its name only when it is published.
  /// Its memory is reserved here, so a full file system is an error now and never a SIGBUS later.
  static Result<Segment> create(const std::filesystem::path& path, size_t size);
  /// As `create`, but with no name, in memory that the directory's size does not limit. Only `reopen` reaches it.
  static Result<Segment> create_unnamed(size_t size);
  /// Maps a segment that an earlier runtime of this user published.
  static Result<Segment> open(const std::filesystem::path& path);

  Segment(Segment&& other) noexcept;
  Segment& operator=(Segment&& other) noexcept;
  /// Removes the file only if it was never published.
  ~Segment();

  /// Replaces any file of that name, in one step.
  Result<> publish();
  void remove();
  /// Reserves up to `size`. `data` may change, but what it pointed to stays valid.
  Result<> grow(size_t size);

  /// A new open file description, so that a lock taken through it is the holder's own.
  [[nodiscard]] Result<Descriptor> reopen(bool is_writable) const;

  [[nodiscard]] std::byte* data() const;
  [[nodiscard]] size_t size() const;
  /// More than `size`, so that a client which maps this much need not map again each time the segment grows.
  [[nodiscard]] size_t mapped_size() const;
  [[nodiscard]] int descriptor() const;

  template <class T>
  [[nodiscard]] T& as() const {
    return *reinterpret_cast<T*>(data());
  }

 private:
  struct Parts;
  explicit Segment(std::unique_ptr<Parts> parts);
  std::unique_ptr<Parts> parts_;
};

}  // namespace weir
