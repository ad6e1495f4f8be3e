package tracing_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/shardgene/shardgene/examples/tracing"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/shardtest"
)

type Order struct {
	OrderNo orderno.ID `gorm:"primaryKey"`
	UserID  int64
}

func TestASpanHasItsShardsName(t *testing.T) {
	recorder := tracetest.NewSpanRecorder()
	tracer := sdk.NewTracerProvider(sdk.WithSpanProcessor(recorder)).Tracer("shop")
	app := shardtest.Open(t, shard.Config{
		Tables: []shard.Table{{Model: &Order{}, Key: "user_id", Numbers: []string{"order_no"}}},
		Trace:  tracing.Spans(tracer),
	})
	ctx, request := tracer.Start(t.Context(), "checkout")
	require.NoError(t, app.DB.WithContext(ctx).Create(&Order{UserID: 37}).Error)
	require.ErrorIs(t, app.DB.WithContext(ctx).Find(&[]Order{}).Error, shard.ErrNoShardKey)

	spans := recorder.Ended()
	require.Len(t, spans, 2)
	require.Equal(t, request.SpanContext().SpanID(), spans[0].Parent().SpanID())
	require.Contains(t, spans[0].Attributes(), attribute.StringSlice("db.shards", []string{"db1"}))
	require.Equal(t, codes.Error, spans[1].Status().Code)
}
