package server

import (
	"net/http"
	"strconv"

	"github.com/shardgene/shardgene/orderno"
)

// Leaf answers with the bare digits, and fails with an error status.

// leafSnowflake ignores the key, as Leaf does. That names no owner, so the number has gene 0.
func (s *Server) leafSnowflake(r *http.Request) (any, error) {
	var id [1]orderno.ID
	err := s.Generator.Fill(r.Context(), 0, 0, id[:])
	return id[0].String(), err
}

func (s *Server) leafSegment(r *http.Request) (any, error) {
	ids, err := s.draw(r.Context(), r.PathValue("tag"), 1)
	return strconv.FormatInt(ids[0], 10), err
}
