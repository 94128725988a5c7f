// The end of the log, in memory that outlives the process. A write is acknowledged once it is in the tail.
#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "format.hpp"

namespace weir::labkvs {

/// A ring of a few stretches. Its file in /dev/shm is named after the store and the device, so that the next process to
/// open the store finds the file: a daemon, a program that hosts the stack, or `weir fsck`.
class Tail {
 public:
  static constexpr uint64_t own_version = 1;
  static constexpr size_t stretch_count = 4;

  struct Header {
    uint64_t version;
    uint64_t epoch;
    /// The device has the log up to `written`, and the ring has the rest, up to `head`.
    std::atomic<uint64_t> written;
    std::atomic<uint64_t> head;
    /// Where on the device each stretch of the ring belongs.
    std::array<uint64_t, stretch_count> places;
    /// 0 in a file that the first release wrote.
    uint64_t store_id;
  };

  /// Maps the file, and keeps what it holds. If `device_identity` is 0 or the file is unavailable, uses private memory.
  /// With `is_read_only`, works on a copy of the file. If the file holds no tail, copies the tail that this store left
  /// for another device, because users move an image when its file system is full.
  Tail(const Superblock& superblock, uint64_t device_identity, bool is_read_only);
  Tail(const Tail&) = delete;
  /// Removes the file, unless the file holds data that the device lacks.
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

/// Patches `bytes`, which were read at `place`, as if the runs had been written out. Returns true if any run overlaps
/// `bytes`.
bool overlay(std::span<const Tail::Unwritten> runs, uint64_t place, std::span<std::byte> bytes);

}  // namespace weir::labkvs
