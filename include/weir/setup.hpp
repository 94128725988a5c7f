// What a module's `configure` is handed. It runs in the runtime, and in `weir check`, so it changes nothing.
#pragma once

#include <span>
#include <string>
#include <type_traits>
#include <weir/context.hpp>
#include <weir/options.hpp>

namespace weir {

class Setup {
 public:
  /// The channel `name`, to which this module sends requests.
  virtual Result<ChannelId> feed_channel(const Located<std::string>& name) = 0;
  /// The channel `name`, for which this module has options. One that nothing feeds gets a warning.
  virtual Result<ChannelId> use_channel(const Located<std::string>& name) = 0;
  /// Reserves room for the channels that Host::channel_for makes.
  virtual void make_channels_on_demand() = 0;
  /// The module `id`, to which this one may forward requests.
  virtual Result<ModuleIndex> edge_to(const Located<std::string>& id) = 0;
  /// Says that no request goes on to the module that follows by default.
  virtual void never_falls_through() = 0;
  /// Says that `submit` reads the caller's thread name or context, which cost something to keep current.
  virtual void reads_thread() = 0;
  /// Says that the stack has files of its own, and does not stand before the kernel's.
  virtual void holds_files() {}
  /// Says that `submit` reads the data of calls that programs make themselves, which then has to cross the ring.
  virtual void reads_data() {}
  /// Says that it remembers what lies further down, so it is stopped and started when a driver, or another module
  /// that says this, is replaced.
  virtual void remembers_the_rest() {}
  virtual void warn(Position where, std::string message) = 0;

  /// Copies `items` into the module's flat data, for Context::data.
  template <class T>
  Slice<T> store(std::span<const T> items) {
    static_assert(std::is_trivially_copyable_v<T> && alignof(T) <= 8);
    return {store_bytes(std::as_bytes(items)), static_cast<uint32_t>(items.size())};
  }

 protected:
  ~Setup() = default;
  /// Returns the offset of the copy, a multiple of 8.
  virtual uint32_t store_bytes(std::span<const std::byte> bytes) = 0;
};

}  // namespace weir
