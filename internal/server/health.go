package server

import (
	"fmt"
	"net/http"

	"github.com/shardgene/shardgene/orderno"
)

type healthReport struct {
	// Status is "ok"; "degraded" while numbers flow but something needs attention; or "down".
	Status   string   `json:"status"`
	Mode     string   `json:"mode"`
	Problems []string `json:"problems"`
}

// health asks no database. It needs no token, so that a load balancer can call it, and therefore names no server and no counter.
func (s *Server) health(w http.ResponseWriter, _ *http.Request) {
	generator := s.Generator.Stats()
	report, status := healthReport{"ok", generator.Mode.String(), []string{}}, http.StatusOK
	if generator.Degraded || generator.Mode == orderno.ModeStopped {
		report.Problems = append(report.Problems, "numbers: "+string(generator.Reason))
	}
	var counters, shards int
	if s.Counters != nil {
		for _, counter := range s.Counters.Stats() {
			if counter.Err != nil {
				counters++
			}
		}
	}
	for _, usage := range s.Cluster.Stats().Shards {
		if !usage.Up {
			shards++
		}
	}
	if counters > 0 {
		report.Problems = append(report.Problems, fmt.Sprintf("counters: %d cannot fetch more ids", counters))
	}
	if shards > 0 {
		report.Problems = append(report.Problems, fmt.Sprintf("shards: %d cannot be read", shards))
	}
	switch {
	case generator.Mode == orderno.ModeStopped:
		report.Status, status = "down", http.StatusServiceUnavailable
	case len(report.Problems) > 0:
		report.Status = "degraded"
	}
	w.Header().Set("Cache-Control", "no-store")
	writeJSON(w, status, report)
}
