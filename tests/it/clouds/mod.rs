//! Lakes and files in S3, Azure and Google Cloud Storage.
//!
//! Each check runs once for each store, as `clouds::s3::…`, `clouds::azure::…` and `clouds::google::…`.
//! The first two need a server: see `docs/reliability.md`. Google's has a stand-in here.

mod addresses;
mod files;
mod google_server;
mod proxy;
mod remote;
mod requests;
mod settings;
mod specs;
mod upkeep;

pub use self::remote::{Cloud, Remote};

use crate::reliability::{crashes, faults, races, redaction};
use crate::support::Scratch;

const TABLE: &str = "CREATE TABLE t PARTITIONED BY DAY AS
    SELECT CAST(value % 3 * 86400000 AS TIMESTAMP) AS __time, 'x' || (value % 7) AS tag, value FROM range(1000)";

/// Makes a test of each check, which is a function of the cloud.
macro_rules! checks {
    ($cloud:expr, #[$attribute:meta], $($module:ident::$check:ident),* $(,)?) => {$(
        #[test]
        #[$attribute]
        fn $check() {
            $module::$check($cloud);
        }
    )*};
}

/// The checks that every store must pass. `$quick` marks most of them, and `$slow` the long proofs.
macro_rules! suite {
    ($cloud:expr, #[$quick:meta], #[$slow:meta]) => {
        checks!(
            $cloud,
            #[$quick],
            proofs::every_script_holds,
            proofs::forced_races_lose_nothing,
            proofs::a_rename_that_is_cut_short_is_finished_by_another,
            proofs::a_slow_write_of_a_commit_undoes_no_later_erasure,
            addresses::a_log_may_name_its_files_by_any_spelling_of_their_url,
            addresses::a_server_keeps_to_the_prefixes_that_it_was_given,
            files::partitions_are_written_and_overwritten,
            files::files_are_copied_queried_and_loaded,
            files::new_objects_are_loaded_once,
            files::a_large_file_goes_up_in_parts_and_a_failed_upload_leaves_nothing,
            files::a_download_goes_on_however_often_it_breaks,
            files::a_download_never_joins_two_versions,
            requests::a_warm_filtered_query_costs_two_requests,
            requests::a_missing_bucket_and_a_denied_request_each_have_their_message,
            requests::a_denied_look_for_the_next_commit_names_the_permission,
            requests::a_store_that_ignores_conditions_is_not_written,
            requests::throttling_conflicts_and_lost_answers_are_ridden_out,
            requests::a_commit_with_no_answer_keeps_its_files,
            specs::a_spec_reads_uris_prefixes_and_objects,
            upkeep::a_log_is_cut_from_its_oldest_commit,
            upkeep::folder_markers_are_not_files,
            upkeep::deleting_for_good_warns_of_versioning,
        );
        checks!(
            $cloud,
            #[$slow],
            proofs::the_fault_sweep_holds,
            proofs::a_killed_process_loses_nothing,
            proofs::an_erasure_that_is_cut_short_or_stalls_keeps_the_history,
            proofs::a_crowd_loses_nothing,
            upkeep::many_files_are_listed_and_deleted_in_few_requests,
        );
    };
}

mod s3 {
    use super::*;

    suite!(Cloud::S3, #[ignore = "needs an S3 server"], #[ignore = "needs an S3 server"]);
    checks!(Cloud::S3, #[ignore = "needs an S3 server"], upkeep::a_store_that_rejects_batches_gets_single_deletes);
}

mod azure {
    use super::*;

    suite!(Cloud::Azure, #[ignore = "needs an Azure server"], #[ignore = "needs an Azure server"]);
    checks!(
        Cloud::Azure,
        #[ignore = "needs an Azure server"],
        upkeep::a_store_that_rejects_batches_gets_single_deletes
    );
}

mod google {
    use super::*;

    suite!(Cloud::Google, #[cfg(test)], #[ignore = "slow"]);
}

/// The scripts and the proofs of reliability, which also run on a disk.
mod proofs {
    use super::*;

    fn lakes(cloud: Cloud) -> fn() -> Scratch {
        match cloud {
            Cloud::S3 => || Scratch::on(Cloud::S3),
            Cloud::Azure => || Scratch::on(Cloud::Azure),
            Cloud::Google => || Scratch::on(Cloud::Google),
        }
    }

    pub fn every_script_holds(cloud: Cloud) {
        crate::scripts::run_all(lakes(cloud));
    }

    pub fn the_fault_sweep_holds(cloud: Cloud) {
        faults::sweep(lakes(cloud));
    }

    pub fn a_rename_that_is_cut_short_is_finished_by_another(cloud: Cloud) {
        faults::cut_renames_short(&Scratch::on(cloud));
    }

    pub fn a_killed_process_loses_nothing(cloud: Cloud) {
        crashes::kill_each(lakes(cloud));
    }

    pub fn forced_races_lose_nothing(cloud: Cloud) {
        races::overtake(lakes(cloud));
    }

    pub fn an_erasure_that_is_cut_short_or_stalls_keeps_the_history(cloud: Cloud) {
        redaction::cut_short(lakes(cloud));
        redaction::stall(lakes(cloud));
    }

    pub fn a_slow_write_of_a_commit_undoes_no_later_erasure(cloud: Cloud) {
        redaction::stall_writes(lakes(cloud));
    }

    pub fn a_crowd_loses_nothing(cloud: Cloud) {
        races::crowds(lakes(cloud));
    }
}
