// Package tracing shows a shard.Config.Trace for OpenTelemetry.
package tracing

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/shardgene/shardgene/shard"
)

// Spans gives each statement a span, under that of its context.
func Spans(tracer trace.Tracer) func(context.Context, shard.Event) {
	return func(ctx context.Context, e shard.Event) {
		_, span := tracer.Start(ctx, "sql "+e.Table, trace.WithSpanKind(trace.SpanKindClient), trace.WithTimestamp(time.Now().Add(-e.Duration)))
		defer span.End()
		span.SetAttributes(attribute.StringSlice("db.shards", e.Shards), attribute.String("db.query.text", e.SQL))
		if e.Err != nil {
			span.SetStatus(codes.Error, e.Err.Error())
		}
	}
}
