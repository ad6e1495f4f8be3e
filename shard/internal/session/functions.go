package session

import (
	"strings"

	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// onlyComputes reports whether a word before a parenthesis is a keyword, a type, or a function of MySQL's own that has no effect
// and reads nothing but its arguments. A stored or a loadable function may do anything.
func onlyComputes(name string) bool {
	// These come on top of those that the planner knows.
	const more = ` except intersect some limit offset is escape rollup cube window distinctrow straight_join sql_no_cache sql_calc_found_rows
		leading trailing both for of member sounds table explain analyze recursive rows range groups separator default
		nchar double numeric real signed unsigned int integer bigint smallint tinyint mediumint varbinary enum set bit
		acos cot bit_count bit_length octet_length bin oct ord space soundex quote insert make_set export_set weight_string
		charset collation coercibility compress uncompress uncompressed_length sha random_bytes uuid is_uuid
		inet6_aton inet6_ntoa is_ipv4 is_ipv6 is_ipv4_compat is_ipv4_mapped extractvalue updatexml format_bytes format_pico_time
		sysdate localtime localtimestamp period_add get_format
		json_array_append json_array_insert json_depth json_insert json_merge json_merge_patch json_merge_preserve json_pretty json_remove
		json_replace json_set json_schema_valid json_schema_validation_report json_storage_free json_storage_size
		linestring polygon multipoint multilinestring multipolygon geometrycollection geomcollection
		mbrcontains mbrcoveredby mbrcovers mbrdisjoint mbrequals mbrintersects mbroverlaps mbrtouches mbrwithin
		st_area st_asbinary st_asgeojson st_astext st_aswkb st_aswkt st_buffer st_centroid st_collect st_contains st_convexhull st_crosses
		st_difference st_dimension st_disjoint st_distance st_endpoint st_envelope st_equals st_geohash st_geometrytype st_geomfromgeojson
		st_geomfromtext st_geomfromwkb st_intersection st_intersects st_isempty st_isvalid st_latitude st_length st_longitude
		st_makeenvelope st_overlaps st_pointfromtext st_simplify st_srid st_startpoint st_touches st_transform st_union st_within st_x st_y
		schema version user current_user session_user system_user connection_id last_insert_id row_count found_rows `
	return sqlplan.BuiltIn(name) || strings.Contains(more, " "+name+" ") || strings.Contains(more, "\t"+name+" ") ||
		strings.Contains(more, " "+name+"\n")
}
