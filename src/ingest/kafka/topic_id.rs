//! Asks a broker for a topic's id. The `rdkafka` crate has no call for it, so this one goes to C.

use std::ffi::CString;
use std::time::Duration;

use rdkafka::bindings as c;
use rdkafka::client::{Client, ClientContext};
use rdkafka::error::RDKafkaErrorCode;

/// Owns one of librdkafka's objects.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: the pointer came from the constructor that goes with this destructor.
            unsafe { self.1(self.0) }
        }
    }
}

/// The id in hex. It is empty before Kafka 2.8, whose topics have none.
pub fn fetch<C: ClientContext>(
    client: &Client<C>,
    topic: &str,
    broker: i32,
    timeout: Duration,
) -> Result<String, RDKafkaErrorCode> {
    let name = CString::new(topic).map_err(|_| RDKafkaErrorCode::InvalidTopic)?;
    let (client, millis) = (client.native_ptr(), timeout.as_millis().min(3_600_000) as i32);
    let mut message = [0; 256];
    // SAFETY: `client` and `name` outlive the block. Everything that is read belongs to `event`, and
    // is read before that is dropped; each pointer that may be null is checked.
    unsafe {
        let queue = Owned(c::rd_kafka_queue_new(client), c::rd_kafka_queue_destroy);
        let topics = Owned(
            c::rd_kafka_TopicCollection_of_topic_names(&mut name.as_ptr(), 1),
            c::rd_kafka_TopicCollection_destroy,
        );
        let operation = c::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS;
        let options =
            Owned(c::rd_kafka_AdminOptions_new(client, operation), c::rd_kafka_AdminOptions_destroy);
        c::rd_kafka_AdminOptions_set_request_timeout(options.0, millis, message.as_mut_ptr(), message.len());
        // Left to itself it asks the controller, which a client may not be able to reach.
        c::rd_kafka_AdminOptions_set_broker(options.0, broker, message.as_mut_ptr(), message.len());
        c::rd_kafka_DescribeTopics(client, topics.0, options.0, queue.0);
        // The request's own timeout ends this wait.
        let event = Owned(c::rd_kafka_queue_poll(queue.0, -1), c::rd_kafka_event_destroy);
        if event.0.is_null() {
            return Err(RDKafkaErrorCode::OperationTimedOut);
        }
        match RDKafkaErrorCode::from(c::rd_kafka_event_error(event.0)) {
            RDKafkaErrorCode::NoError => {}
            RDKafkaErrorCode::UnsupportedFeature => return Ok(String::new()),
            code => return Err(code),
        }
        let mut count = 0;
        let found = c::rd_kafka_DescribeTopics_result_topics(
            c::rd_kafka_event_DescribeTopics_result(event.0),
            &mut count,
        );
        if count == 0 || !c::rd_kafka_TopicDescription_error(*found).is_null() {
            return Err(RDKafkaErrorCode::UnknownTopicOrPartition);
        }
        let id = c::rd_kafka_TopicDescription_topic_id(*found);
        Ok(match (c::rd_kafka_Uuid_most_significant_bits(id), c::rd_kafka_Uuid_least_significant_bits(id)) {
            (0, 0) => String::new(),
            (high, low) => format!("{high:016x}{low:016x}"),
        })
    }
}
