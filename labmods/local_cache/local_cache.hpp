// The module. docs/cache.md has its rules.
#pragma once

#include <weir/module.hpp>

#include "fetcher.hpp"

namespace weir::labmods::caching {

/// A duration, or `forever`.
struct TimeToLive {
  Duration time = default_ttl;
};

/// A large file that a program wants the runtime to copy.
struct Prefetch {
  enum class State : uint8_t { free, being_written, ready, taken };

  std::atomic<State> state;
  std::atomic<uint64_t> path_hash;
  // Who pays.
  ChannelId channel;
  ChannelId options_channel;
  uint32_t process;
  std::array<char, 108> job;
  std::array<char, longest_path + 1> path;
};

}  // namespace weir::labmods::caching

template <>
struct weir::Codec<weir::labmods::caching::TimeToLive> {
  static Result<labmods::caching::TimeToLive> read(const Value& value, Warnings& warnings);
  static Value write(labmods::caching::TimeToLive ttl);
  static OptionInfo describe() { return {.type = "duration, or forever"}; }
};

namespace weir::labmods {

struct LocalCache {
  static constexpr auto name = "local_cache";
  static constexpr auto help = "Keeps copies of files, attributes, links and listings on a local disk";
  static constexpr auto takes = Kind::file;
  static constexpr auto needs = Needs::copies;
  static constexpr bool runs_inline = true;
  static constexpr std::array<CounterName, 5> counters{{
      {"cache_hits", "Opens, lookups and listings that a cache answered."},
      {"cache_misses", "Opens, lookups and listings for which a cache had to ask its source."},
      {"cache_saved_bytes", "Bytes of the files that were opened from a cache."},
      {"cache_fetched_bytes", "Bytes that a cache read from its source."},
      {"cache_evictions", "Copies that were removed to make room."},
  }};

  struct Options {
    Located<std::string> directory;
    std::optional<Located<Bytes>> size;
    caching::TimeToLive ttl;

    static constexpr auto fields = std::tuple{
        required_field("directory", &Options::directory, "Where the copies are kept: on a local disk, for one user"),
        field("size", &Options::size, "The most that they may take; by default half of the room that is free"),
        field("ttl", &Options::ttl, "How long it may take until changes that are not made through Weir are seen")};
  };

  struct Shared : caching::Usage {
    /// For Changes::note_everything. A program that cannot open the index sets it, and one that can clears it.
    std::atomic<Instant> unknown_change;
    /// The latest time that has been put there.
    std::atomic<Instant> last_unknown_change;
    std::atomic<Instant> activated_at;
    std::atomic<bool> has_warned;
    /// The index is missing or damaged, and the runtime is to make a new one.
    std::atomic<bool> needs_repair;
    std::atomic<Instant> broken_since;
    std::atomic<bool> needs_sweep;
    /// Goes up when the runtime's threads have work.
    std::atomic<uint32_t> wakes;
    std::array<caching::Prefetch, 256> prefetches;
  };

  /// Hands a pending `unknown_change` to the index, if there is one.
  static void note_unknown_change(Shared& shared, caching::Index index);

  /// What a change was about, from `submit` to `complete`.
  struct Scratch {
    uint64_t inode;
    bool may_be_directory;
  };

  Result<> configure(const Options& wanted, Setup& setup);
  void activate(const Options& wanted, Context& context, const std::map<std::string, ChannelId>& channels) const;
  Verdict submit(const Request& request, Context& context) const;
  void complete(const Request& request, Context& context) const;
  void background(Context& context, Background& background) const;

  /// Within the cache's directory.
  Slice<char> folder;
  Duration ttl;
  uint32_t owner;
};

}  // namespace weir::labmods
