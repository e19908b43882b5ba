"""Carries a video's sound into an MP4."""

import math

import av
from av.container import OutputContainer

from sal360_jax.data_pipeline.errors import remark, require

_PLAYED_IN_MP4 = ("aac", "mp3", "opus", "flac", "alac", "ac3", "eac3")
_BITS_A_CHANNEL = 96_000
_LAYOUTS = {1: "mono", 2: "stereo", 3: "3.0", 4: "4.0", 5: "5.0", 6: "5.1", 7: "6.1", 8: "7.1"}


class SoundTrack:
    """Copied where players can play it or AAC cannot hold it, and otherwise as AAC. It starts `earlier` by seconds."""

    def __init__(self, stream: av.AudioStream, target: OutputContainer, earlier: float, name: object) -> None:
        self._target, self._earlier, decoder = target, earlier, stream.cctx
        require(decoder, f"{name}: its sound is of an unknown kind, and would be lost")
        self._last_tick = -math.inf
        self._is_copied = decoder.codec.canonical_name in _PLAYED_IN_MP4 or decoder.channels not in _LAYOUTS
        if self._is_copied:
            is_possible = decoder.name in target.supported_codecs
            require(is_possible, f"{name}: an MP4 cannot hold its {decoder.channels} channels of {decoder.name} sound")
            self._stream = target.add_stream_from_template(stream)
        else:
            remark(f"{name}: its sound is {decoder.codec.canonical_name}, which few play in an MP4; it becomes AAC.")
            rate = decoder.sample_rate if decoder.sample_rate in (av.Codec("aac", "w").audio_rates or ()) else 48000
            count = decoder.channels
            self._stream = target.add_stream("aac", rate, layout=_LAYOUTS[count], bit_rate=_BITS_A_CHANNEL * count)
        self._stream.metadata.update(
            {key: stream.metadata[key] for key in ("language", "title") if key in stream.metadata}
        )
        self._stream.disposition = stream.disposition

    def add(self, packet: av.Packet) -> None:
        if packet.pts is not None:
            # Recorders repeat a time now and then, which an MP4 does not allow.
            tick = max(packet.pts - round(self._earlier / float(packet.time_base)), self._last_tick + 1)
            packet.pts = packet.dts = self._last_tick = int(tick)
        if not self._is_copied:
            for frame in packet.decode():
                # Naming the channels anew keeps each as it is. A conversion would mix those of spatial sound.
                renamed = av.AudioFrame.from_ndarray(
                    frame.to_ndarray(), frame.format.name, self._stream.cctx.layout.name
                )
                renamed.sample_rate, renamed.time_base, renamed.pts = frame.sample_rate, frame.time_base, frame.pts
                self._target.mux(self._stream.encode(renamed))
        elif packet.pts is not None:
            packet.stream = self._stream
            self._target.mux(packet)

    def finish(self) -> None:
        if not self._is_copied:
            self._target.mux(self._stream.encode())
