// The end of the log, in memory that outlasts the process: a write is acknowledged once it is here.
#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "format.hpp"

namespace weir::labkvs {

/// A ring of a few stretches. Its file in /dev/shm is named for the store and the device, so that whoever opens the
/// store next finds it: a daemon, a program that hosts the stack, or `weir fsck`.
class Tail {
 public:
  static constexpr size_t stretch_count = 4;

  struct Header {
    uint64_t version;
    uint64_t epoch;
    /// The device has the log up to `written`, and the ring has the rest, up to `head`.
    std::atomic<uint64_t> written;
    std::atomic<uint64_t> head;
    /// Where on the device each stretch of the ring belongs.
    std::array<uint64_t, stretch_count> places;
    /// 0 in a file of the first release.
    uint64_t store_id;
  };

  /// Takes up what is there. If `device_identity` is 0 or the file cannot be had, the memory is the process's own.
  /// With `is_read_only` it is a copy of the file, which stays as it is. If that has nothing, it is a copy of what this
  /// store has left for another device, since an image whose file system is full gets moved.
  Tail(const Superblock& superblock, uint64_t device_identity, bool is_read_only);
  Tail(const Tail&) = delete;
  /// Removes the file, unless it holds something that the device does not.
  ~Tail();

  [[nodiscard]] bool is_lasting() const { return descriptor_ >= 0; }
  [[nodiscard]] Header& header() const { return *reinterpret_cast<Header*>(memory_.data()); }
  [[nodiscard]] std::byte* at(uint64_t position) const {
    return &memory_[block_size + (position & (stretch_ * stretch_count - 1))];
  }
  [[nodiscard]] uint64_t& place_of_stretch(uint64_t position) const {
    return header().places[position / stretch_ % stretch_count];
  }
  [[nodiscard]] uint64_t place_of(uint64_t position) const { return place_of_stretch(position) + position % stretch_; }

  /// A run of whole blocks that the device lacks, and where they belong on it.
  struct Unwritten {
    uint64_t place;
    std::span<std::byte> blocks;
  };
  [[nodiscard]] std::vector<Unwritten> unwritten() const;

 private:
  void copy_from_other_device(uint64_t store_id);

  uint64_t stretch_;
  std::string path_;
  int descriptor_ = -1;
  std::span<std::byte> memory_;
};

/// Makes `bytes`, which were read at `place`, what they would be if the runs had been written out. True if any reach
/// into them.
bool overlay(std::span<const Tail::Unwritten> runs, uint64_t place, std::span<std::byte> bytes);

}  // namespace weir::labkvs
