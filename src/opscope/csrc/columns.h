// Turns a finished recording into the columns of opscope.trace.tables, as bytes objects.
#pragma once

#include "column.h"
#include "op_lines.h"
#include "python_tracer.h"

namespace opscope::python {

inline int32_t shifted(int32_t index, size_t by) {
  return index == core::kNone ? index : index + static_cast<int32_t>(by);
}

template <typename Threads, typename Member>
size_t total_size(const Threads& threads, Member member) {
  size_t total = 0;
  for (const auto& thread : threads) {
    total += (thread.*member).size();
  }
  return total;
}

// A list that holds each distinct object once, however many threads have it.
class Distinct {
 public:
  template <typename Items, typename Convert>
  std::vector<int32_t> positions_of(const Items& items, Convert&& convert) {
    std::vector<int32_t> positions;
    for (const auto& item : items) {
      const Ref next = own(PyLong_FromSsize_t(PyDict_Size(positions_.get())));
      const Ref position =
          own(share(PyDict_SetDefault(positions_.get(), convert(item).get(), next.get())).release());
      positions.push_back(static_cast<int32_t>(PyLong_AsLong(position.get())));
    }
    return positions;
  }

  Ref list() const {
    return own(PyDict_Keys(positions_.get()));
  }

 private:
  Ref positions_ = own(PyDict_New());
};

inline Ref signature_tuple(const core::Signature& signature) {
  const auto per_input = [&](std::vector<int64_t> core::TensorShape::* member) {
    const auto of_tensor = [&](const core::TensorShape& tensor) {
      return tuple(tensor.*member, [](int64_t size) { return own(PyLong_FromLongLong(size)); });
    };
    return tuple(signature.inputs, [&](const core::Input& input) {
      return input.kind == core::InputKind::Tensor ? of_tensor(input.tensors[0])
                                                   : tuple(input.tensors, of_tensor);
    });
  };
  const Ref name = text(signature.name);
  const Ref sizes = per_input(&core::TensorShape::sizes), strides = per_input(&core::TensorShape::strides);
  const Ref dtypes = tuple(signature.inputs, [](const core::Input& input) { return text(input.dtype); });
  return own(Py_BuildValue(
      "OiOOOL", name.get(), static_cast<int>(signature.scope), sizes.get(), strides.get(), dtypes.get(),
      static_cast<long long>(signature.flops)));
}

// Each thread's lines follow those of the thread before it.
inline void add_line_column(const Ref& table, core::Recording& recording) {
  Column<int32_t> line(table, "line", total_size(recording.threads, &core::ThreadEvents::spans));
  size_t first_line = 0;
  for (core::ThreadEvents& thread : recording.threads) {
    core::Chunks<int32_t>::Reader lines(thread.lines);
    for (size_t row = 0; row < thread.spans.size(); ++row) {
      line.push(shifted(lines.next(), first_line));
    }
    first_line += static_cast<const OpLines&>(*thread.line_finder).tree.size();
  }
}

// The shapes that were sampled, by the row of their op.
class SampledShapes {
 public:
  SampledShapes(const Ref& table, size_t length)
      : row_(table, "row", length),
        signature_(table, "signature", length),
        values_(table, "values", length) {}

  void add(
      core::ThreadEvents& thread, size_t first_row, const std::vector<int32_t>& signature_at,
      const std::vector<int32_t>& values_at) {
    core::Chunks<core::Extra>::Reader values(thread.sampled_values);
    thread.sampled_signatures.drain([&](const core::Extra& signature) {
      const int64_t text = values.next().value;
      row_.push(first_row + signature.row);
      signature_.push(signature.value == core::kNone ? core::kNone : signature_at[signature.value]);
      values_.push(text == core::kNone ? core::kNone : values_at[text]);
    });
  }

 private:
  Column<int32_t> row_, signature_, values_;
};

inline Ref span_columns(
    core::Recording& recording, const core::Options& options, Distinct& signatures, Distinct& texts,
    SampledShapes& sampled) {
  const core::TickConverter to_ns(recording.start, recording.stop);
  const size_t length = total_size(recording.threads, &core::ThreadEvents::spans);
  const bool well_nested = std::all_of(
      recording.threads.begin(), recording.threads.end(),
      [](const auto& thread) { return thread.well_nested; });
  Ref table = own(PyDict_New());
  Column<int64_t> start(table, "start", length), end(table, "end", length),
      sequence(table, "sequence", length);
  Column<int32_t> signature(table, "signature", length), forward_thread(table, "forward_thread", length);
  Column<int32_t> parent(table, "parent", length, well_nested);
  Column<int32_t> track(table, "track", length, recording.threads.size() > 1);
  Column<int32_t> frame(table, "frame", length, options.stacks),
      values(table, "values", length, options.shapes);
  Column<bool> is_async(table, "is_async", length, !well_nested);
  Column<int64_t> correlation(table, "correlation", length, options.device != nullptr);
  if (options.new_line_finder != nullptr) {
    add_line_column(table, recording);
  }
  size_t track_number = 0, first_row = 0;
  for (core::ThreadEvents& thread : recording.threads) {
    const size_t rows = thread.spans.size();
    const auto signature_at = signatures.positions_of(std::exchange(thread.signatures, {}), signature_tuple);
    const auto values_at = texts.positions_of(std::exchange(thread.values, {}), text);
    sampled.add(thread, first_row, signature_at, values_at);
    thread.spans.drain([&](const core::Span& span) {
      start.push(to_ns(span.start));
      end.push(to_ns(span.end));
      sequence.push(span.sequence);
      signature.push(signature_at[span.signature]);
      forward_thread.push(span.forward_thread);
      parent.push(shifted(span.parent, first_row));
      track.push(track_number);
      frame.push(span.frame);
      values.push(span.values == core::kNone ? core::kNone : values_at[span.values]);
      is_async.push(span.is_async);
    });
    core::Chunks<int32_t>::Reader device_ids(thread.device_ids);
    for (size_t row = 0; options.device != nullptr && row < rows; ++row) {
      correlation.push(device_ids.next());
    }
    ++track_number;
    first_row += rows;
  }
  return table;
}

inline Ref allocation_columns(core::Recording& recording) {
  const core::TickConverter to_ns(recording.start, recording.stop);
  const size_t length = total_size(recording.threads, &core::ThreadEvents::allocations);
  Ref table = own(PyDict_New());
  Column<int64_t> time(table, "time", length), address(table, "address", length),
      bytes(table, "bytes", length);
  Column<int64_t> allocated(table, "total_allocated", length), reserved(table, "total_reserved", length);
  Column<int32_t> track(table, "track", length), frame(table, "frame", length);
  Column<int8_t> device_type(table, "device_type", length), device_index(table, "device_index", length);
  Column<bool> failed(table, "failed", length);
  Column<int32_t> user_frame(table, "user_frame", length), user_line(table, "user_line", length);
  for (size_t number = 0; number < recording.threads.size(); ++number) {
    recording.threads[number].allocations.drain([&](const core::Allocation& allocation) {
      time.push(to_ns(allocation.time));
      address.push(allocation.address);
      bytes.push(allocation.bytes);
      allocated.push(allocation.total_allocated);
      reserved.push(allocation.total_reserved);
      track.push(number);
      frame.push(allocation.frame);
      device_type.push(allocation.device_type);
      device_index.push(allocation.device_index);
      failed.push(allocation.failed);
      user_frame.push(allocation.user_frame);
      user_line.push(allocation.user_line);
    });
  }
  return table;
}

inline Ref sighting_columns(core::Recording& recording) {
  const core::TickConverter to_ns(recording.start, recording.stop);
  const size_t length = total_size(recording.threads, &core::ThreadEvents::sightings);
  Ref table = own(PyDict_New());
  Column<int64_t> time(table, "time", length), address(table, "address", length),
      bytes(table, "bytes", length);
  Column<int8_t> device_type(table, "device_type", length), device_index(table, "device_index", length);
  for (core::ThreadEvents& thread : recording.threads) {
    thread.sightings.drain([&](const core::Sighting& sighting) {
      time.push(to_ns(sighting.time));
      address.push(sighting.storage.address());
      bytes.push(sighting.bytes);
      device_type.push(sighting.device.type());
      device_index.push(sighting.device.index());
    });
  }
  return table;
}

inline Ref call_columns(const core::Recording& recording, Tracer::Session& session) {
  const core::TickConverter to_ns(recording.start, recording.stop);
  const size_t length = total_size(session.threads, &ThreadCalls::calls);
  Ref table = own(PyDict_New());
  Column<int64_t> start(table, "start", length), end(table, "end", length);
  Column<int32_t> frame(table, "frame", length), parent(table, "parent", length),
      track(table, "track", length);
  std::unordered_map<uint64_t, size_t> track_of_thread;
  for (const core::ThreadEvents& thread : recording.threads) {
    track_of_thread.emplace(thread.thread, track_of_thread.size());
  }
  size_t first_row = 0;
  for (ThreadCalls& thread : session.threads) {
    const size_t own_track = track_of_thread.at(thread.thread);
    const size_t rows = thread.calls.size();
    thread.calls.drain([&](const Call& call) {
      start.push(to_ns(call.start));
      end.push(to_ns(call.end == core::kStillOpen ? recording.stop.ticks : call.end));
      frame.push(call.frame);
      parent.push(shifted(call.parent, first_row));
      track.push(own_track);
    });
    first_row += rows;
  }
  return table;
}

inline Ref plain_value(const c10::IValue& value) {
  if (value.isList()) {
    return tuple(value.toListRef(), plain_value);
  }
  if (value.isString()) {
    return text(value.toStringRef());
  }
  return own(
      value.isBool()  ? PyBool_FromLong(value.toBool())
      : value.isInt() ? PyLong_FromLongLong(value.toInt())
                      : PyFloat_FromDouble(value.toDouble()));
}

inline Ref keyword_sets(const core::Recording& recording) {
  Ref sets = own(PyList_New(0));
  for (const core::ThreadEvents& thread : recording.threads) {
    for (const auto& keywords : thread.keywords.sets) {
      const Ref set = own(PyDict_New());
      for (const auto& [name, value] : keywords) {
        put(set, name.c_str(), plain_value(value));
      }
      append(sets, set);
    }
  }
  return sets;
}

// Before the spans are drained. Keywords are numbered as in `keyword_sets`.
inline Ref extra_columns(core::Recording& recording, core::Chunks<core::Extra> core::ThreadEvents::* extras) {
  const size_t length = total_size(recording.threads, extras);
  Ref table = own(PyDict_New());
  Column<int64_t> row(table, "row", length), value(table, "value", length);
  size_t first_row = 0, first_value = 0;
  for (core::ThreadEvents& thread : recording.threads) {
    (thread.*extras).drain([&](const core::Extra& extra) {
      row.push(first_row + extra.row);
      value.push(first_value + extra.value);
    });
    first_row += thread.spans.size();
    first_value += extras == &core::ThreadEvents::keyword_numbers ? thread.keywords.sets.size() : 0;
  }
  return table;
}

inline Ref collectives_by_id(const core::Recording& recording) {
  Ref found = own(PyDict_New());
  for (const core::ThreadEvents& thread : recording.threads) {
    for (const core::Collective& collective : thread.collectives) {
      const Ref facts = own(PyDict_New());
      for (const auto& [name, value] : collective.facts) {
        put(facts, name.c_str(), text(value));
      }
      if (PyDict_SetItem(found.get(), own(PyLong_FromLong(collective.device_id)).get(), facts.get()) < 0) {
        throw Error{};
      }
    }
  }
  return found;
}

// The keys are read by opscope.activity_profilers.native.
inline Ref to_python(core::Recording& recording, const core::Options& options, Tracer::Session* session) {
  Ref result = own(PyDict_New());
  Distinct signatures, values;
  put(result, "record_ids", extra_columns(recording, &core::ThreadEvents::record_ids));
  put(result, "keyword_numbers", extra_columns(recording, &core::ThreadEvents::keyword_numbers));
  put(result, "keywords", keyword_sets(recording));
  const Ref sampled_table = own(PyDict_New());
  SampledShapes sampled(
      sampled_table, total_size(recording.threads, &core::ThreadEvents::sampled_signatures));
  put(result, "spans", span_columns(recording, options, signatures, values, sampled));
  put(result, "sampled_shapes", sampled_table);
  if (options.new_line_finder != nullptr) {
    put(result, "lines", tuple(recording.threads, [](const core::ThreadEvents& thread) {
          return static_cast<const OpLines&>(*thread.line_finder).tree.to_python();
        }));
  }
  put(result, "allocations", allocation_columns(recording));
  put(result, "sightings", sighting_columns(recording));
  put(result, "collectives", collectives_by_id(recording));
  put(result, "signatures", signatures.list());
  put(result, "values", values.list());
  put(result, "threads", tuple(recording.threads, [](const core::ThreadEvents& thread) {
        return own(Py_BuildValue(
            "LL", static_cast<long long>(thread.thread), static_cast<long long>(thread.system_thread)));
      }));
  put(result, "pthreads", tuple(recording.threads, [](const core::ThreadEvents& thread) {
        return own(PyLong_FromUnsignedLongLong(thread.pthread));
      }));
  if (session != nullptr) {
    put(result, "unhooked_thread", own(PyLong_FromUnsignedLongLong(session->unhooked_thread)));
    put(result, "calls", call_columns(recording, *session));
    put(result, "frames", tuple(session->frames, [](const Frame& frame) {
          return own(Py_BuildValue("Oiii", frame.function.get(), frame.parent, frame.owner, frame.line));
        }));
  }
  const core::TickConverter to_ns(recording.start, recording.stop);
  put(result, "start_ns", own(PyLong_FromLongLong(to_ns(recording.start.ticks))));
  put(result, "end_ns", own(PyLong_FromLongLong(to_ns(recording.stop.ticks))));
  put(result, "limit_ns", own(PyLong_FromLongLong(recording.limit_ticks ? to_ns(recording.limit_ticks) : 0)));
  put(result, "clock_jump_ns",
      own(PyLong_FromLongLong(recording.stop.unix_ns - to_ns(recording.stop.ticks))));
  put(result, "ran_out_of_memory", own(PyBool_FromLong(recording.ran_out_of_memory)));
  put(result, "left_out_threads", own(PyBool_FromLong(recording.left_out_threads)));
  put(result, "displaced", own(PyBool_FromLong(recording.displaced)));
  put(result, "disabled_by_torch", own(PyBool_FromLong(recording.disabled_by_torch)));
  return result;
}

} // namespace opscope::python
