"""The ways in which a call of the driver goes wrong. Each takes a size as its last argument."""

import attrs

# Of a transfer, a copy or a mapping: each gives the offset and the bytes that are moved.


def loses_last_byte(offset, nbytes, past):
    return offset, nbytes - (nbytes > past)


def loses_last_block(offset, nbytes, past):
    """Of a transfer that is a whole number of blocks."""
    return offset, nbytes - past * (nbytes >= past and nbytes % past == 0)


def truncated(offset, nbytes, past):
    return offset, min(nbytes, past)


def ignores_offset(offset, nbytes, past):
    return offset * (nbytes <= past), nbytes


def offset_wraps(offset, nbytes, past):
    return offset % past, nbytes


# Of a launch's view.


def offset_is_zero(view, past):
    return attrs.evolve(view, offset=0) if min(view.strides, default=1) > 0 else view


def offset_narrowed(view, past):
    return attrs.evolve(view, offset=view.offset % past)


def strides_unsigned(view, past):
    return attrs.evolve(view, strides=tuple(map(abs, view.strides)))


def strides_at_least_one(view, past):
    return attrs.evolve(view, strides=tuple(stride or 1 for stride in view.strides))


def strides_narrowed(view, past):
    return attrs.evolve(view, strides=tuple(s % past if s > 0 else s for s in view.strides))


def axes_dropped(view, past):
    return attrs.evolve(view, strides=tuple(s * (n < past) for n, s in enumerate(view.strides)))


# Of a launch: each gives the views and uniforms that it gets. `queued` counts since the last wait.


def scalars_dropped(views, uniforms, queued, past):
    return views, {name: x * (n < past) for n, (name, x) in enumerate(uniforms.items())}


def arrays_mixed_up(views, uniforms, queued, past):
    """A later array gets the memory of the first that is like it."""
    first = {(view.dtype, view.shape): view for view in reversed(views)}
    return [v if n < past else first[v.dtype, v.shape] for n, v in enumerate(views)], uniforms


def queue_overflows(views, uniforms, queued, past):
    """The launch is lost."""
    return (views, uniforms) if queued <= past else None


# Of a bound step whose program has some site: each takes the views, and gives those of one launch.


def lost_when_repeated(views, turn, kept):
    return None if turn else views


def input_kept(views, turn, kept):
    """The first array is read once, and later launches use that copy."""
    if not turn:
        kept.append(attrs.evolve(views[0], buffer=views[0].buffer.copy()))
    return [*kept, *views[1:]] if turn else views


def ignores_negative_strides(views, turn, kept):
    return [
        attrs.evolve(
            view,
            strides=tuple(map(abs, view.strides)),
            offset=view.offset
            + sum(min(s, 0) * (n - 1) for s, n in zip(view.strides, view.shape, strict=True)),
        )
        for view in views
    ]
