package server

import (
	"context"
	"net/http"
	"strconv"

	"github.com/shardgene/shardgene/orderno"
)

// Leaf answers with the bare digits, and fails with an error status.

// leafSnowflake ignores the key, as Leaf does. That names no owner, so the number has gene 0.
func (s *Server) leafSnowflake(ctx context.Context, w http.ResponseWriter, _ *http.Request) error {
	var id [1]orderno.ID
	err := s.Generator.Fill(ctx, 0, 0, id[:])
	if err == nil {
		writeText(w, id[0].String())
	}
	return err
}

func (s *Server) leafSegment(ctx context.Context, w http.ResponseWriter, r *http.Request) error {
	ids, err := s.draw(ctx, r.PathValue("tag"), 1)
	if err == nil {
		writeText(w, strconv.FormatInt(ids[0], 10))
	}
	return err
}
